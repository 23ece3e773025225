# Small and fast: an anchor-free YOLO-style detector on a pretrained MobileNetV4.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}  # any timm model
  neck: {type: fpn, channels: 64}
  head: {type: decoupled, bins: 16}  # bins of the distribution focal loss (DFL)
  assigner: {type: task_aligned}
  vote: true  # box voting
  loss: {class: {type: bce}, box: {type: ciou}}
  nms: {type: hard, iou: 0.6}
data:
  path: demo  # or pass --data
  size: auto
  augment:  # applied in this order; turn one off with --set data.augment.flip=false
    zoom: {low: 0.85, high: 1.18}
    flip: {horizontal: auto, vertical: 0}  # auto: off if a flip would change a class
    # color: {brightness: 0.2}  # for long runs, and changing light
train:
  epochs: auto
