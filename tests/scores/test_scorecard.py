import numpy as np
import pytest
from scipy.signal import lfilter

from latentcast.errors import InputError
from latentcast.scores.bootstrap import block_bootstrap
from latentcast.scores.verification import verify
from tests.scores.builders import FIRST, HOUR, MSL, T2M, analyses, forecast, score_of

TRUTH = analyses(steps=44)


def mean(sample):
    return sample.mean(0)


def share_covering_zero(starts, block, memory):
    noise = np.random.default_rng(0).normal(size=(starts + 50, 1000))
    low, high = block_bootstrap(mean, lfilter([1], [1, -memory], noise, axis=0)[50:], block)
    return ((low < 0) & (high > 0)).mean()


@pytest.mark.parametrize(("starts", "block"), [(24, 12), (36, 12), (120, 12)])
def test_intervals_cover_the_truth_about_as_often_as_they_claim(starts, block):
    assert 0.91 < share_covering_zero(starts, block, memory=0.6) < 0.99


def test_single_starts_would_overstate_the_confidence():
    assert share_covering_zero(120, 1, memory=0.6) < 0.75


def test_one_block_gives_no_interval_and_a_seed_fixes_the_draws():
    values = np.random.default_rng(0).normal(size=20)
    assert np.isnan(block_bootstrap(mean, values, 11)).all()
    assert block_bootstrap(mean, values, 2) == block_bootstrap(mean, values, 2)
    assert block_bootstrap(mean, values, 2) != block_bootstrap(mean, values, 2, seed=1)


@pytest.mark.parametrize(("noise", "verdict"), [(0.4, "better"), (0.5, "unclear"), (0.6, "worse")])
def test_verdicts(noise, verdict):
    reference = forecast(TRUTH, starts=40, seed=5)
    result = verify(forecast(TRUTH, starts=40, noise=noise), TRUTH, reference=reference)
    comparison = score_of(result).reference
    assert comparison.verdict == verdict
    assert comparison.skill == pytest.approx(1 - noise / 0.5, abs=0.03)
    assert comparison.interval[0] < comparison.skill < comparison.interval[1]


def test_only_starts_that_both_have_and_neither_has_seen_are_compared():
    starts = [FIRST + step * 6 * HOUR for step in range(2, 10)]
    reference = forecast(TRUTH, starts=starts, leads=[24], seen=[("2024-01-01", "2024-03-01T12")])
    predicted = forecast(TRUTH, quantities=(MSL, T2M), starts=6, seed=3)
    result = verify(predicted, TRUTH, reference=reference)
    assert (result.starts.scored, result.starts.seen, result.starts.not_in_reference) == (3, 1, 2)
    alone = verify(reference.sel(init_time=starts[1:4]), TRUTH)
    assert score_of(result).reference.rmse == pytest.approx(score_of(alone).rmse)
    assert score_of(result).reference.verdict == "too few starts"
    assert score_of(result, lead=6).reference is None
    assert "The reference has nothing to compare for: t2m." in result.notes


def test_forecasts_with_no_common_start_are_refused():
    with pytest.raises(InputError, match="no start in common"):
        verify(forecast(TRUTH), TRUTH, reference=forecast(TRUTH, starts=[FIRST + 72 * HOUR]))
