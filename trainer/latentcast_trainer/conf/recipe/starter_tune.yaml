# @package _global_
# The shipped `starter`, stage 2 of 4: long rollouts. More than a little of the real series
# would only be memorised, so most steps still replay simulated years.
defaults:
  - starter_pretrain

task: finetune
name: starter-tuned
half_weights: true
base: starter-pretrained
steps: 500
data:
  replay: {share: 0.7}
horizon: {start: 48h, end: 6d, power: 3, leads: 3}
loss:
  weights: {vo: 0.25}  # Real vorticity at this spacing is mostly noise, which only gets memorised.
optimizer: {lr: 0.001, weight_decay: 0.1}
scoring: {linear: true}
