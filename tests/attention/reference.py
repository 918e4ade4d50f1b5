"""The dense attention that every back end is held to, and the cases that they all run."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest
import torch

# (B, D, H, W, heads, head_dim), the window, and whether longitude wraps.
CASES = {
    "odd": ((2, 3, 9, 11, 2, 32), (3, 5, 5), True),
    "flat": ((2, 1, 10, 13, 3, 32), (1, 7, 7), True),
    "limited area": ((1, 8, 9, 10, 1, 64), (5, 7, 7), False),
    "even window": ((1, 4, 5, 7, 1, 16), (2, 4, 4), True),
    "window past the axes": ((1, 2, 3, 5, 2, 128), (5, 7, 7), True),
    "halo round the globe": ((1, 1, 5, 8, 1, 48), (1, 3, 7), True),
    "odd head": ((1, 2, 4, 6, 2, 5), (1, 3, 3), False),
    "columns": ((2, 6, 2, 3, 1, 8), (3, 1, 1), True),
    "single keys": ((1, 1, 1, 3, 1, 8), (1, 1, 1), True),
}


def needs(package):
    return pytest.mark.skipif(find_spec(package) is None, reason=f"{package} is not installed")


def run_python(code, **environment):
    """For what depends on the state of a fresh process."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr


def visible(size, window, wrap):
    window = min(window, size)
    mask = torch.zeros(size, size, dtype=torch.bool)
    for query in range(size):
        start = query - window // 2
        if not wrap:
            start = max(0, min(start, size - window))
        mask[query, [(start + offset) % size for offset in range(window)]] = True
    return mask


def dense_attention(q, k, v, window, wrap_longitude=True):
    depth, height, width = map(visible, q.shape[1:4], window, (False, False, wrap_longitude))
    mask = torch.kron(torch.kron(depth, height), width).to(q.device)
    scores = torch.einsum("bqhc,bkhc->bhqk", q.flatten(1, 3), k.flatten(1, 3)) * q.shape[-1] ** -0.5
    weights = scores.masked_fill(~mask, -torch.inf).softmax(-1)
    return torch.einsum("bhqk,bkhc->bqhc", weights, v.flatten(1, 3)).reshape(q.shape)


def random_tensors(count, shape, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for _ in range(count)]


def with_gradients(function, inputs, d_out):
    """The result, then the gradient of each input."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return out.detach(), *torch.autograd.grad(out, inputs, d_out)


def assert_matches_dense(attention, shape, window, wrap, dtype=torch.float32, device="cpu"):
    *inputs, d_out = random_tensors(4, shape, dtype, device)
    actual = with_gradients(lambda *qkv: attention(*qkv, window, wrap), inputs, d_out)
    expected = with_gradients(
        lambda *qkv: dense_attention(*qkv, window, wrap),
        [x.double() for x in inputs],
        d_out.double(),
    )
    tolerance = 1e-5 if dtype == torch.float32 else 3e-2
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == dtype
        torch.testing.assert_close(ours.double(), theirs, atol=tolerance, rtol=tolerance)
