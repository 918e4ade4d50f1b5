# The largest size that the data supports and the time budget can train. Other keys are kept.
architecture: weathermesh
size: auto
