# CenterNet: objects as the peaks of a heat map, with no NMS.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 48, levels: [4]}
  head: {type: centernet}
  assigner: {type: gaussian}
  loss: {class: {type: focal, alpha: null}, box: {type: l1}}
  nms: {type: none}
data: {path: demo}
