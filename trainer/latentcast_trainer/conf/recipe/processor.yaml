# @package _global_
# A processor with another step, between a frozen encoder and decoder.
task: processor
step: 1h
horizon:
  start: 12h
  end: 24h
