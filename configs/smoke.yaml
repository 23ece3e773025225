# A tiny model from scratch on the demo set: checks an install offline, in about a minute.
model:
  backbone: {name: test_efficientnet, pretrained: false}
  neck: {type: fpn, channels: 32}
  head: {type: decoupled, bins: 8}
data: {path: demo, size: 192, start_size: 1, augment: {flip: {}}}
train: {epochs: 12, lr: 4e-3}
