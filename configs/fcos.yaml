# FCOS: anchor-free, with centre sampling, a size range per level, and centre-ness.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 64}
  head: {type: fcos}
  assigner: {type: center_sampling, radius: 1.5}
  loss: {class: {type: focal}, box: {type: giou, weight: 1}}
  nms: {type: hard, iou: 0.6}
data: {path: demo}
