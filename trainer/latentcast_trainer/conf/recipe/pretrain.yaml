# @package _global_
# All parts jointly, from nothing.
defaults:
  - override /model: small

task: pretrain
