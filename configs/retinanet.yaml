# RetinaNet: anchors assigned by IoU, and focal loss against the class imbalance.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: fpn, channels: 64, levels: [8, 16, 32, 64]}
  head: {type: retina, scales: [3, 3.8, 4.8], ratios: [0.5, 1, 2]}
  assigner: {type: max_iou, positive: 0.5, negative: 0.4}
  loss: {class: {type: focal}, box: {type: smooth_l1}}
  nms: {type: hard, iou: 0.5}
data: {path: demo}
