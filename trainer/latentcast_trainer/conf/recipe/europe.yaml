# @package _global_
# The shipped `europe`, stage 2 of 2. Stage 1 memorises its five years at long leads, so here the
# targets lean toward the linear model's forecasts.
defaults:
  - europe_pretrain

task: finetune
name: europe
base: europe-pretrained
steps: 500
boundary:
  fields: []
  share: 0.15
horizon: {start: 48h, end: 72h, power: 0.3}
loss: {toward_linear: 0.75}
optimizer: {lr: 0.001, average: 0.98}
validations: 1
