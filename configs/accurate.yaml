# The default, and the most accurate: a frozen DINOv2 beside MobileNetV4, with box refinement and flip TTA.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  context: {name: vit_small_patch14_dinov2, layers: [8, 10, 12], cell: 16, optional: true}
  neck: {type: fpn, channels: 96, blocks: 2}
  head: {type: decoupled, bins: 16, convs: 1}
  assigner: {type: task_aligned}
  refine: true  # box refinement: a second stage corrects each box's sides
  refiner: {rescore: true, detail: true, passes: 2, boxes: 100, min_score: 0.03}
  vote: true  # box voting
  mirror: true  # flip test-time augmentation (TTA)
  loss: {class: {type: bce}, box: {type: ciou}}
  nms: {type: hard, iou: 0.6}
data:
  path: demo  # or pass --data
  size: auto
  crop: auto  # tiny objects are learnt on crops of large images
  augment:
    mosaic: {p: 0.6, after: 5, until: 0.85}
    zoom: {low: 0.85, high: 1.18}
    flip: {horizontal: auto, vertical: 0}  # auto: off if a flip would change a class
    color: {}
  token_dropout: 0.5  # channel dropout on the ViT's cached tokens
train:
  epochs: auto
  weight_decay: 0.1
