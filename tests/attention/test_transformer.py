from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from latentcast.errors import InputError
from latentcast.nn import linear, transformer
from latentcast.nn.attention import BACKEND_VARIABLE
from latentcast.nn.rotary import rotate
from tests.attention.reference import dense_attention, needs

SHAPE = (3, 5, 8)
BACKENDS = [pytest.param("numba", marks=needs("numba")), "sdpa"]
# The input's dtype, and whether autocast is on.
MODES = [(torch.float32, False), (torch.float32, True), (torch.bfloat16, True)]


def build(width=64, wrap=True):
    torch.manual_seed(0)
    layers = transformer.NeighborhoodTransformer(2, width, 2, SHAPE, (3, 3, 5), wrap)
    return layers, torch.randn(2, *SHAPE, width)


def plain(layers, x):
    """The layers' mathematics, with dense attention."""

    def apply(module, x):
        return F.linear(x, module.weight, module.bias)

    for layer in layers.layers:
        q, k, v = apply(layer.qkv, layer.attention_norm(x)).unflatten(-1, (3, 2, -1)).unbind(-3)
        q, k = rotate(q, layers.turns), rotate(k, layers.turns)
        attended = dense_attention(q, k, v, layer.window, layer.wrap_longitude)
        x = x + apply(layer.project, attended.flatten(-2))
        x = x + apply(layer.contract, F.gelu(apply(layer.expand, layer.mlp_norm(x))))
    return x


def assert_near(ours, theirs, bf16):
    assert ours.dtype == theirs.dtype
    assert (ours - theirs).norm() <= (2e-2 if bf16 else 1e-5) * theirs.norm()


def assert_trains_as_plain(layers, x, bf16):
    results = []
    for function in (layers, lambda x: plain(layers, x)):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bf16):
            out = function(x.requires_grad_())
        results.append((out, *torch.autograd.grad(out.square().sum(), (x, *layers.parameters()))))
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs, bf16)


@pytest.fixture
def chunked(monkeypatch):
    monkeypatch.setattr(transformer, "_LARGE_INPUT", 0)
    monkeypatch.setattr(transformer, "_CHUNK", 1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("width", [64, 24])
@pytest.mark.parametrize(("dtype", "bf16"), MODES)
def test_values_and_gradients(monkeypatch, backend, width, dtype, bf16):
    monkeypatch.setenv(BACKEND_VARIABLE, backend)
    layers, x = build(width)
    assert_trains_as_plain(layers, x.to(dtype), bf16)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["", "sdpa", pytest.param("triton", marks=needs("triton"))])
@pytest.mark.parametrize(("dtype", "bf16"), MODES)
def test_values_and_gradients_on_cuda(monkeypatch, backend, dtype, bf16):
    monkeypatch.setenv(BACKEND_VARIABLE, backend)
    layers, x = build()
    assert_trains_as_plain(layers.cuda(), x.to("cuda", dtype), bf16)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("width", "onednn"), [(64, True), (24, False)])
@pytest.mark.parametrize(("dtype", "bf16"), MODES)
def test_inference_in_chunks(chunked, monkeypatch, backend, width, onednn, dtype, bf16):
    monkeypatch.setenv(BACKEND_VARIABLE, backend)
    monkeypatch.setattr(linear, "_HAS_ONEDNN", linear._HAS_ONEDNN and onednn)
    layers, x = build(width, wrap=False)
    x = x.to(dtype)
    before = x.clone()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        assert_near(layers(x), plain(layers, x), bf16)
    assert torch.equal(x, before)


def test_inference_follows_changed_weights(chunked):
    layers, x = build()
    with torch.no_grad():
        layers(x)
        layers.layers[0].expand.weight.data.mul_(3)
        assert_near(layers(x), plain(layers, x), bf16=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_can_share_one_module(chunked, monkeypatch, backend):
    monkeypatch.setenv(BACKEND_VARIABLE, backend)
    layers, x = build()
    run = torch.inference_mode()(layers)
    inputs = [x * scale for scale in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, inputs))
    torch.testing.assert_close(together, [run(x) for x in inputs], atol=0, rtol=0)


def test_the_seam_of_a_global_grid_is_invisible():
    layers, x = build()
    torch.testing.assert_close(layers(x.roll(3, 3)), layers(x).roll(3, 3))


def test_another_grid_is_refused():
    layers, x = build()
    with pytest.raises(InputError, match=r"built for \(3, 5, 8\)"):
        layers(x[:, :, :4])
