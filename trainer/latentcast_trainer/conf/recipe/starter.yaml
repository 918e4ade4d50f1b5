# @package _global_
# The shipped `starter`, stage 2 of 3: long rollouts, mostly on the real series.
defaults:
  - starter_pretrain

task: finetune
name: starter
base: starter-pretrained
steps: 700
half_weights: true
data:
  replay: {share: 0.4}
horizon: {start: 24h, end: 6d, power: 2, leads: 3}
loss:
  weights: {vo: 0.25}  # Real vorticity at this spacing is mostly noise, which only gets memorised.
optimizer: {lr: 0.001, weight_decay: 0.1}
scoring: {linear: true}
