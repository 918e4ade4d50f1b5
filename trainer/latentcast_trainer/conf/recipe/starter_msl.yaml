# @package _global_
# The shipped `starter`, stage 3 of 3: an encoder that reads sea-level pressure alone.
defaults:
  - starter

task: encoder
name: starter-msl
base: starter
steps: 500
data:
  source: analysis
  fields: [msl]
horizon: {start: 6h, end: 48h, power: 2}
optimizer: {lr: 0.002}
validations: 5
