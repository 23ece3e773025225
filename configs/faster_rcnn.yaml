# Faster R-CNN: a region proposal network (RPN), then RoIAlign and a box head.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 64}
  head: {type: roi, proposals: 150}
  assigner: {type: max_iou, positive: 0.7, negative: 0.3}  # for the RPN
  loss: {class: {type: softmax}, box: {type: smooth_l1}}
  nms: {type: hard, iou: 0.5}
data: {path: demo}
