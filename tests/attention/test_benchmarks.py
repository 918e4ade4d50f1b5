import json
import sys

import pytest
import torch

from benchmarks import __main__ as runner
from benchmarks import attention
from benchmarks.baseline import BaselineTransformer, flex, tiled_sdpa
from benchmarks.timing import Row, check_agreement
from latentcast.nn.transformer import NeighborhoodTransformer
from tests.attention.reference import CASES, assert_matches_dense, dense_attention, random_tensors


@pytest.mark.parametrize("case", CASES)
def test_tiled_baseline(case):
    assert_matches_dense(tiled_sdpa, *CASES[case])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("case", ["odd", "even window"])
def test_flex_baseline_on_the_cpu(case):
    shape, window, wrap = CASES[case]
    qkv = random_tensors(3, shape)  # FlexAttention has no backward pass on the CPU.
    torch.testing.assert_close(flex(*qkv, window, wrap), dense_attention(*qkv, window, wrap))


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["odd", "limited area"])
def test_flex_baseline_on_cuda(case):
    assert_matches_dense(flex, *CASES[case], torch.bfloat16, "cuda")


def test_the_baseline_stands_in_for_the_transformer():
    ours = NeighborhoodTransformer(2, 32, 2, (2, 5, 8), (3, 3, 5), True)
    baseline, x = BaselineTransformer(ours), torch.randn(2, 2, 5, 8, 32)
    assert baseline.state_dict().keys() == ours.state_dict().keys()
    torch.testing.assert_close(baseline(x), ours(x))


def test_rows_are_held_to_their_targets():
    assert Row("twice as fast", 1, baseline=2, target=2).met
    assert not Row("too slow", 1.1, baseline=2, target=2).met
    assert not Row("too large", 17, "GiB", target=16, at_most=True).met
    assert Row("no target", 1).met is None


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_results_that_differ_stop_a_benchmark(wrong):
    with pytest.raises(AssertionError, match="differ"):
        check_agreement("case", torch.full([4], wrong), torch.ones(4), torch.float32)


def test_the_runner_writes_json_and_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_HEAD_SIZES", [CASES["odd"]])
    monkeypatch.setattr(runner, "matrix_rate", lambda dtype: 1e9)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "attention", "--quick", f"--output={tmp_path}"])
    runner.main()
    record = json.loads((tmp_path / "attention.json").read_text())
    assert record["machine"]["threads"] == torch.get_num_threads()
    first = record["rows"][0]
    assert first["ratio"] == first["baseline"] / first["ours"]
    assert f"| {first['case']} |" in (tmp_path / "attention.md").read_text()
