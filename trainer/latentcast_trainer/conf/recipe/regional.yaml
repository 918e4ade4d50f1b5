# @package _global_
# A limited-area pipeline from nothing, which runs with or without a boundary.
defaults:
  - override /model: auto

task: pretrain
minutes: 30
batch: 8
data:
  mean_as_static: true
boundary:
  fields: [all]
horizon: {end: 72h, power: 1.5, zero: false}
scoring: {linear: true}
