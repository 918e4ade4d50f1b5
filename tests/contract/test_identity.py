from dataclasses import replace

import numpy as np
import pytest
import torch

from latentcast.contract.routes import all_routes
from latentcast.contract.start import Start
from latentcast.errors import IncompatibleError, InputError
from latentcast.plan import Plan, Request
from latentcast.runtime.engine import Engine
from latentcast.times import HOUR
from tests.support import tiny


def start_for(pipeline):
    state = tiny.analysis()
    values = np.stack([state.msl[0], state.t[0, 0]])[None]
    return Start(tiny.START, {pipeline.encoders("analysis")[0].digest: values})


def test_each_role_refuses_a_latent_of_equal_shape_from_another_space(store):
    ours, twin = tiny.publish_pipeline(store), tiny.publish_pipeline(store, "twin")
    engine = Engine(store)
    (latent,) = engine.advance(twin, engine.encode(twin, start_for(twin)), [6 * HOUR])
    assert ours.space.tensors == twin.space.tensors
    with pytest.raises(IncompatibleError, match=twin.space.id):
        engine.advance(ours, latent, [12 * HOUR])
    with pytest.raises(IncompatibleError, match=twin.space.id):
        list(engine.decode(Plan.make(ours, Request(lead="6h")), [latent]))
    with pytest.raises(IncompatibleError, match="its own encoders"):
        engine.encode(ours, start_for(twin))
    relabelled = replace(latent, header=latent.header.model_copy(update={"space": ours.space.id}))
    with pytest.raises(IncompatibleError):
        engine.advance(ours, relabelled, [12 * HOUR])


def test_a_latent_must_be_as_its_space_declares(store):
    pipeline, engine = tiny.publish_pipeline(store), Engine(store)
    latent = engine.encode(pipeline, start_for(pipeline))
    cast = replace(latent, tensors={**latent.tensors, "state": latent.tensors["state"].bfloat16()})
    with pytest.raises(InputError, match="declares"):
        engine.advance(pipeline, cast, [HOUR])


def test_every_role_rounds_to_the_space_and_the_anchor_is_never_stepped(store):
    pipeline, engine = tiny.publish_pipeline(store, dtype="bfloat16"), Engine(store)
    first = engine.encode(pipeline, start_for(pipeline))
    (later,) = engine.advance(pipeline, first, [7 * HOUR])
    assert first.tensors["state"].dtype == later.tensors["state"].dtype == torch.bfloat16
    assert later.tensors["anchor"].dtype == torch.float32
    assert later.tensors["anchor"].data_ptr() == first.tensors["anchor"].data_ptr()
    assert later.header.valid_time == tiny.START + 7 * HOUR
    assert later.header.processors == tuple(p.digest for p in pipeline.processors.values())


def test_parts_of_one_space_that_never_met_are_refused_by_the_decoder_too(store):
    base = tiny.publish_pipeline(store, hours=(6,))
    (encoder,), (processor,), (decoder,) = (
        base.encoders("analysis"),
        base.processors.values(),
        base.decoders,
    )
    new_processor = tiny.publish_part(store, "p", processor, "second", frozen=[encoder, decoder])
    new_decoder = tiny.publish_part(store, "d", decoder, "third", frozen=[encoder, processor])

    def with_parts(**parts):
        return store.load(base.record.model_copy(update={k: (v.part,) for k, v in parts.items()}))

    for met in (with_parts(processors=new_processor), with_parts(decoders=new_decoder)):
        assert all(store.vouches_for(met, route) for route in all_routes(met))
    strangers, engine = with_parts(processors=new_processor, decoders=new_decoder), Engine(store)
    plan, start = Plan.make(strangers, Request(lead="6h")), start_for(strangers)
    with pytest.raises(IncompatibleError, match=r"p@1 > d@1 have not been shown.*components check"):
        engine.forecast(plan, start)
    latents = engine.advance(strangers, engine.encode(strangers, start), plan.visits)
    with pytest.raises(IncompatibleError, match="have not been shown"):
        list(engine.decode(plan, latents))


def test_a_latent_on_a_branch_of_short_steps_cannot_pass_the_next_long_one(store):
    pipeline, engine = tiny.publish_pipeline(store), Engine(store)
    at_7, at_9 = engine.advance(
        pipeline, engine.encode(pipeline, start_for(pipeline)), [7 * HOUR, 9 * HOUR]
    )
    (resumed,) = engine.advance(pipeline, at_7, [9 * HOUR])
    assert torch.equal(resumed.tensors["state"], at_9.tensors["state"])
    with pytest.raises(InputError, match="ends at 12h"):
        engine.advance(pipeline, at_7, [12 * HOUR])
