# RT-DETR: a set of queries, each matched to one object, with no NMS.
model:
  backbone: {name: mobilenetv4_conv_small, pretrained: true}
  neck: {type: pan, channels: 64}
  head: {type: query, queries: 100, layers: 3, denoising: 100}
  assigner: {type: hungarian}
  loss: {class: {type: varifocal}, box: {type: giou, weight: 2}}
  nms: {type: none}
data: {path: demo}
