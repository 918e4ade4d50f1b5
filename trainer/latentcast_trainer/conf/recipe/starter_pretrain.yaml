# @package _global_
# The shipped `starter`, stage 1 of 4; studies/starter.py runs them all. The real series is one
# winter, so most steps replay simulated years, which teach the dynamics and the seasons.
defaults:
  - override /model: small

task: pretrain
name: starter-pretrained
steps: 4400
model:
  slabs: []
  window: [1, 7, 7]
data:
  train_until: 2026-01-28
  validate_until: 2026-02-04
  mean_as_static: true
  spin: 72
  replay: {share: 0.85, until: 2003-04-30}
  credit: >-
    Contains modified Copernicus Climate Change Service information (ERA5, CC BY 4.0),
    and years simulated with SPEEDY (jcm).
horizon: {end: 72h, power: 3, leads: 2, zero: false}
optimizer: {lr: 0.003, weight_decay: 0.05}
validations: 10
