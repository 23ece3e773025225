# YOLOv3: anchors, objectness, and one 1x1 convolution as the whole head.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 96}
  head: {type: coupled, anchors: auto}  # or list them: [[10, 13], [16, 30], ...]
  assigner: {type: best_anchor}
  loss: {class: {type: bce}, box: {type: ciou}}
  nms: {type: hard, iou: 0.5}
data: {path: demo}
