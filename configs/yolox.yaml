# YOLOX: an anchor-free head with objectness, SimOTA and a PAN neck.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: pan, channels: 64}
  head: {type: yolox}
  assigner: {type: simota}
  loss: {class: {type: bce}, box: {type: giou, weight: 5}}
  nms: {type: hard, iou: 0.6}
data: {path: demo}
