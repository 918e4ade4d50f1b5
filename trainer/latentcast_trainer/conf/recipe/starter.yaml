# @package _global_
# The shipped `starter`, stage 3 of 4: rollouts of up to two weeks through all the seasons. Without
# them, long forecasts drift toward the one real winter.
defaults:
  - starter_tune

name: starter
base: starter-tuned
steps: 260
batch: 3
data:
  replay: {share: 0.85}
horizon: {start: 6d, end: 14d, power: 1, leads: 5}
optimizer: {lr: 0.0005}
validations: 1
