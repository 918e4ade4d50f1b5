"""Every back end against the dense reference."""

import itertools

import numpy as np
import pytest
import torch

from latentcast.errors import InputError
from latentcast.nn import neighborhood_attention
from latentcast.nn.attention import BACKEND_VARIABLE, choose_backend
from latentcast.nn.attention.tiles import cut_grid
from tests.attention.reference import (
    CASES,
    assert_matches_dense,
    dense_attention,
    needs,
    random_tensors,
    run_python,
    visible,
    with_gradients,
)

PRECISIONS = [torch.float32, torch.bfloat16]


@pytest.fixture
def use(monkeypatch):
    return lambda name: monkeypatch.setenv(BACKEND_VARIABLE, name)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_reference_wraps_longitude_and_shifts_inward_at_the_poles():
    q = torch.zeros(1, 1, 5, 6, 1, 30)
    v = torch.eye(30).view(q.shape)
    seen = dense_attention(q, q, v, (1, 3, 3))[0, 0, 0, 0, 0].view(5, 6) > 0
    assert seen.nonzero().tolist() == [[row, column] for row in (0, 1, 2) for column in (0, 1, 5)]


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", [pytest.param("numba", marks=needs("numba")), "sdpa"])
def test_values_and_gradients_on_the_cpu(use, backend, case, dtype):
    use(backend)
    assert_matches_dense(neighborhood_attention, *CASES[case], dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "backend", ["sdpa", *(pytest.param(name, marks=needs(name)) for name in ("natten", "triton"))]
)
def test_values_and_gradients_on_cuda(use, backend, case, dtype):
    shape, window, wrap = CASES[case]
    if backend == "natten" and shape[-1] % 8:
        pytest.skip("NATTEN's heads are multiples of 8")
    use(backend)
    assert_matches_dense(neighborhood_attention, shape, window, wrap, dtype, "cuda")


@needs("natten")
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("case", ["odd", "flat", "even window", "columns", "single keys"])
def test_natten_adapter_on_the_cpu(use, case):
    use("natten")
    shape, window, wrap = CASES[case]
    qkv = random_tensors(3, shape)  # NATTEN has no backward pass on the CPU.
    expected = dense_attention(*qkv, window, wrap)
    torch.testing.assert_close(neighborhood_attention(*qkv, window, wrap), expected)


@needs("numba")
@pytest.mark.system
def test_kernels_built_for_a_processor_without_avx512(tmp_path):
    run_python(
        """
        import torch
        from latentcast.nn.attention import cpu
        from tests.attention.reference import CASES, assert_matches_dense
        assert not cpu.lanes.HAS_AVX512
        for dtype in (torch.float32, torch.bfloat16):
            assert_matches_dense(cpu.attend, *CASES["odd"], dtype)
        """,
        NUMBA_CPU_NAME="generic",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


@needs("numba")
def test_a_grid_cut_into_bands_and_chunks(use, monkeypatch):
    monkeypatch.setattr("latentcast.nn.attention.sdpa._GATHERED_VALUES", 2**18)
    *qkv, d_out = random_tensors(4, (1, 4, 37, 251, 1, 8))
    results = []
    for backend in ("numba", "sdpa"):
        use(backend)
        results.append(with_gradients(lambda *x: neighborhood_attention(*x, (3, 5, 3)), qkv, d_out))
    torch.testing.assert_close(*results)


@needs("numba")
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_results_do_not_depend_on_the_threads(use, threads, dtype):
    use("numba")
    *qkv, d_out = random_tensors(4, (2, 3, 9, 11, 3, 32), dtype)
    results = []
    for count in (1, 3):
        threads(count)
        results.append(with_gradients(lambda *x: neighborhood_attention(*x, (3, 5, 5)), qkv, d_out))
    torch.testing.assert_close(*results, atol=0, rtol=0)


@needs("numba")
def test_unusual_layouts_and_large_scores(use):
    use("numba")
    q, k, v = random_tensors(3, (32, 2, 7, 5, 3, 2))
    q, k, v = 20 * q.permute(5, 4, 3, 2, 1, 0), k.permute(5, 4, 3, 2, 1, 0), v[:, :, :, :, :, :1]
    v = v.permute(5, 4, 3, 2, 1, 0).expand(q.shape)
    d_out = torch.ones(()).expand(q.shape)
    ours, dense = (
        with_gradients(lambda *x, f=f: f(*x, (3, 3, 3)), (q, k, v), d_out)
        for f in (neighborhood_attention, dense_attention)
    )
    torch.testing.assert_close(ours, dense, atol=1e-3, rtol=1e-3)


@needs("numba")
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("spoiled", range(3))
def test_nan_reaches_the_result(use, spoiled, dtype):
    use("numba")
    qkv = random_tensors(3, (1, 1, 8, 8, 1, 32), dtype)
    qkv[spoiled][0, 0, 4, 4] = torch.nan
    assert neighborhood_attention(*qkv, (1, 3, 3))[0, 0, 4, 4].isnan().all()


@needs("numba")
def test_training_and_large_jobs_are_compiled():
    small, large = torch.empty(1, 1, 37, 72, 4, 32), torch.empty(1, 8, 16, 32, 4, 32)
    assert choose_backend(small, (1, 7, 7), training=False) == "sdpa"
    assert choose_backend(small, (1, 7, 7), training=True) == "numba"
    assert choose_backend(large, (5, 7, 7), training=False) == "numba"
    assert choose_backend(small.double(), (1, 7, 7), training=True) == "sdpa"


def test_a_small_forecast_imports_no_compiler():
    run_python(
        """
        import sys, torch
        from latentcast.nn.transformer import NeighborhoodTransformer
        layers = NeighborhoodTransformer(1, 128, 4, (1, 37, 72), (1, 7, 7), True)
        with torch.inference_mode():
            layers(torch.randn(1, 1, 37, 72, 128))
        heavy = {"numba", "triton", "natten", "torch._dynamo", "sympy"} & set(sys.modules)
        assert not heavy, heavy
        """
    )


def test_training_can_follow_inference(use):
    use("sdpa")
    shape, window = (1, 2, 3, 13, 1, 8), (1, 3, 5)
    with torch.inference_mode():
        neighborhood_attention(*random_tensors(3, shape), window)
    assert_matches_dense(neighborhood_attention, shape, window, True)


def test_mistakes_are_named(use):
    q = torch.zeros(1, 2, 3, 4, 1, 8)
    with pytest.raises(InputError, match="of one shape"):
        neighborhood_attention(q, q[:, :1], q, (1, 3, 3))
    with pytest.raises(InputError, match="three positive sizes"):
        neighborhood_attention(q, q, q, (0, 3, 3))
    use("flash")
    with pytest.raises(InputError, match="one of numba, sdpa, natten, triton"):
        neighborhood_attention(q, q, q, (1, 3, 3))


@pytest.mark.parametrize("by_keys", [False, True])
@pytest.mark.parametrize("wrap", [False, True])
def test_halos_hold_every_pair_once(wrap, by_keys):
    for size, window, tile in itertools.product(range(1, 24), range(1, 10), (1, 2, 4, 16)):
        *_, axis = cut_grid((1, 1, size), (1, 1, window), (1, 1, tile), wrap, by_keys)
        expected = visible(size, window, wrap).numpy()
        met = np.zeros((*axis.own.shape, size), int)
        tiles, places, entries = axis.visible.nonzero()
        np.add.at(met, (tiles, places, axis.halo[tiles, entries]), 1)
        assert (met == (expected.T if by_keys else expected)[axis.own]).all(), (size, window, tile)
