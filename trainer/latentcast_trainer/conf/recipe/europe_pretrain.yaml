# @package _global_
# The shipped `europe`, stage 1 of 2; studies/europe.py runs both.
defaults:
  - override /model: small

task: pretrain
name: europe-pretrained
steps: 3000
batch: 16
half_weights: true
model:
  slabs: []
  window: [1, 11, 15]
  conv_widths: [32, 64]
  forcings: [latitude, longitude, time_of_day, time_of_year, solar]
data:
  train_until: 2021-12-31
  validate_until: 2022-12-31
  mean_as_static: true
  credit: Contains modified Copernicus Climate Change Service information (ERA5, CC BY 4.0).
boundary:
  fields: [all, [msl]]
  rim: 3
  share: 0.35
  model: {encoder_layers: 0}
horizon: {start: 12h, end: 96h, power: 1.5, leads: 3, zero: false}
optimizer: {lr: 0.003, weight_decay: 0.2, average: 0.995}
scoring: {linear: true, starts: 1500}
validations: 10
