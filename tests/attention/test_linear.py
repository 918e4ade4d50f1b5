import pytest
import torch
from torch import nn

from latentcast.nn.linear import Linear


@pytest.mark.parametrize(("inputs", "outputs"), [(5, 19), (19, 5), (1, 7), (7, 1)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("bf16", [True, False])
def test_linear_equals_pytorchs(inputs, outputs, bias, bf16):
    torch.manual_seed(0)
    ours, theirs = Linear(inputs, outputs, bias), nn.Linear(inputs, outputs, bias)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, inputs, 9).transpose(1, 2).requires_grad_()
    results = []
    for layer in (ours, theirs):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            out = layer(x)
        results.append((out, *torch.autograd.grad(out.square().sum(), (x, *layer.parameters()))))
    torch.testing.assert_close(*results)
