# @package _global_
defaults:
  - override /model: small
task: pretrain
name: starter
model: {slabs: [], forcings: [latitude, time_of_day]}
data:
  train_until: 2026-01-28
  validate_until: 2026-02-04
  mean_as_static: true
  spin: 72
