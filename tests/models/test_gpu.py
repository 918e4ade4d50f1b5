"""A whole forecast on CUDA, held to the CPU's."""

import numpy as np
import pytest

from latentcast.contract.start import Start
from latentcast.plan import Plan, Request
from latentcast.runtime.engine import Engine
from tests.support import tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("bf16", 2e-2)])
def test_a_forecast_on_cuda_agrees_with_the_cpu(store, precision, tolerance):
    pipeline = tiny.publish_pipeline(store, width=64)
    scale = np.float32([[channel.std] for channel in pipeline.channels])[..., None]
    mean = np.float32([[channel.mean] for channel in pipeline.channels])[..., None]
    noise = np.random.default_rng(0).standard_normal((1, 2, *tiny.GRID.shape), np.float32)
    start = Start(tiny.START, {pipeline.encoders("analysis")[0].digest: mean + scale * noise})
    plan = Plan.make(pipeline, Request(lead="7h"))
    exact, fast, again = (
        np.stack([frame.values for frame in Engine(store, *place).forecast(plan, start)])
        for place in (("cpu", "fp32"), ("cuda", precision), ("cuda", precision))
    )
    assert np.sqrt((((fast - exact) / scale) ** 2).mean()) < tolerance
    np.testing.assert_array_equal(fast, again)
