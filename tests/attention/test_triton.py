"""What can be known of the Triton kernels without a GPU."""

import pytest
import torch

from latentcast.errors import InputError
from tests.attention.reference import run_python

triton = pytest.importorskip("triton", reason="triton is not installed")

H100_SHARED_MEMORY = 227 * 1024
TABLES = {"own", "own_bits", "halo", "halo_bits", "counts"}
INTEGERS = {"q_stride", "k_stride", "v_stride", "halo_size", "tiles", "tokens", "heads"}


def test_values_and_gradients_in_the_interpreter():
    # Triton reads the variable when it is imported. Its interpreter has no bf16 arithmetic.
    run_python(
        """
        import torch
        from latentcast.nn import neighborhood_attention
        from tests.attention.reference import CASES, assert_matches_dense

        for shape, window, wrap in CASES.values():
            assert_matches_dense(neighborhood_attention, shape, window, wrap)

        def sliced(q, k, v, *settings):
            return neighborhood_attention(*torch.stack([q, k, v], -3).unbind(-3), *settings)

        assert_matches_dense(sliced, *CASES["even window"], torch.float16)
        """,
        TRITON_INTERPRET="1",
        LATENTCAST_ATTENTION="triton",
    )


def compile_for_hopper(name, channels, dtype):
    from triton.backends.compiler import GPUTarget

    from latentcast.nn.attention import gpu

    kernel, options = getattr(gpu.kernels, name), gpu.launch_options(channels, dtype)
    constants = {key: options.pop(key) for key in list(options) if key.isupper()}
    kinds = (
        dict.fromkeys(kernel.arg_names, "*bf16" if dtype == torch.bfloat16 else "*fp32")
        | dict.fromkeys(TABLES, "*i32")
        | dict.fromkeys(INTEGERS, "i32")
        | dict.fromkeys(constants, "constexpr")
        | {"log_totals": "*fp32", "means": "*fp32", "scale": "fp32"}
    )
    signature = {argument: kinds[argument] for argument in kernel.arg_names}
    # What a launch would find out: pointers and strides are multiples of 16.
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (argument, kind) in enumerate(signature.items())
        if kind.startswith("*") or argument.endswith(("_stride", "_size"))
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)


@pytest.mark.parametrize("name", ["forward", "backward_queries", "backward_keys"])
@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        (64, torch.bfloat16),
        pytest.param(128, torch.bfloat16, marks=pytest.mark.system),
        pytest.param(128, torch.float32, marks=pytest.mark.system),
    ],
)
def test_kernels_compile_for_sm_90(name, channels, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled = compile_for_hopper(name, channels, dtype)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= H100_SHARED_MEMORY
    assert "cp.async" in compiled.asm["ptx"], "the halo's loads are not pipelined"
    assert ("wgmma" in compiled.asm["ptx"]) == (dtype == torch.bfloat16)


def test_cpu_tensors_are_refused():
    from latentcast.nn.attention import gpu

    q = torch.zeros(1, 1, 4, 4, 1, 16)
    with pytest.raises(InputError, match="on CUDA"):
        gpu.attend(q, q, q, (1, 3, 3), True)
