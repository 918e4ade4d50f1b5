# @package _global_
# A decoder of new variables from the same latent.
task: decoder
horizon:
  end: 72h
  power: 1
