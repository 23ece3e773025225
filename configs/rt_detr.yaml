# RT-DETR: set prediction with Hungarian matching and denoising queries, and no NMS.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: pan, channels: 64}
  head: {type: query, queries: 100, layers: 3, denoising: 100}
  assigner: {type: hungarian}
  loss: {class: {type: varifocal}, box: {type: giou, weight: 2}}
  nms: {type: none}
data: {path: demo}
