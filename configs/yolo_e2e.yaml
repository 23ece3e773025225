# yolo_af with a second, one-to-one head, so that it needs no NMS.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 64}
  head: {type: decoupled, bins: 16}
  assigner: {type: task_aligned}
  one_to_one: true
  loss: {class: {type: bce}, box: {type: ciou}}
  nms: {type: none}
data: {path: demo}
