# @package _global_
# New encoders against a frozen processor and decoder; or, with replace=SOURCE, a retrained one.
task: encoder
horizon:
  end: 24h
