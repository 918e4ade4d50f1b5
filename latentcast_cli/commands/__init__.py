"""One module per command, each with `add_arguments(parser)` and `run(args)`.

An optional `load(args)` imports large libraries while the garbage collector is off.
"""
