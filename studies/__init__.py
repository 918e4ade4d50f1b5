"""Scripts that reproduce the shipped models and the figures in the docs."""
