# @package _global_
# The shipped `starter`, stage 4 of 4: an encoder that reads sea-level pressure alone.
defaults:
  - starter

task: encoder
name: starter-msl
base: starter
steps: 500
batch: 4
data:
  source: analysis
  fields: [msl]
  replay: {share: 0.5}
horizon: {start: 6h, end: 48h, power: 2, leads: 3}
optimizer: {lr: 0.002}
validations: 5
