# @package _global_
# Any parts go on from their weights, with the others frozen.
task: finetune
horizon:
  end: 72h
  power: 1
optimizer:
  lr: 0.0005
