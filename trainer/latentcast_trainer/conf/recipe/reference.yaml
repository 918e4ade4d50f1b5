# @package _global_
# The full-size model on hourly ERA5 at 0.25 degrees. docs/training.md works out its cost.
defaults:
  - override /model: reference

task: pretrain
name: reference
steps: 60000
batch: 1
activations: offload
checkpoint_seconds: 1800
validations: 30
data:
  source: era5
  fields: era5
  outputs: reference
  static: ???
  train_from: 1979-01-01
  train_until: 2018-12-31
  validate_until: 2019-12-31
  readers: 6
  cache_mib: 0
  credit: Contains modified Copernicus Climate Change Service information (ERA5, CC BY 4.0).
horizon: {end: 6d, power: 3, leads: 5}
loss:
  kind: mae
  weights: {z: 4, t: 3, u: 2, v: 2, q: 2, msl: 2, t2m: 2}
optimizer: {lr: 0.0003, weight_decay: 0.1, warmup: 0.02, average: 0.999}
scoring: {lead: 10d}
