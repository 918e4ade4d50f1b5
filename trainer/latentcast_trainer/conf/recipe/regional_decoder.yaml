# @package _global_
# A decoder onto the finer grid of data.target, over its area alone.
task: decoder
own_grid: true
data:
  mean_as_static: true
horizon: {end: 72h, power: 1}
