# Faster R-CNN: two stages, proposals and then a box head on each one's pooled features.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 64}
  head: {type: roi, proposals: 150}
  assigner: {type: max_iou, positive: 0.7, negative: 0.3}  # of the proposals
  loss: {class: {type: softmax}, box: {type: smooth_l1}}
  nms: {type: hard, iou: 0.5}
data: {path: demo}
