"""Layers and kernels that the model families share.

Axes: B batch, T input time, F field, D depth, H latitude, W longitude, C channel.
"""

from latentcast.nn.attention import neighborhood_attention

__all__ = ["neighborhood_attention"]
