"""Turning a finished run into components, and a pipeline that can be served as it is."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from latentcast.contract.manifest import Manifest, Part, Training
from latentcast.contract.pipeline import Pipeline, Record, Source
from latentcast.runtime.loading import dump_weights
from latentcast.store import Store
from latentcast_trainer.assembly import Assembly, Member

log = logging.getLogger(__name__)


def publish(
    store: Store,
    name: str,
    assembly: Assembly,
    trainings: Mapping[Member, Training],
    own_grid: bool,
) -> Pipeline:
    space, base = assembly.published_space(name), assembly.base
    parts: dict[Member, Manifest] = {}
    for member, training in trainings.items():
        assert member.name
        blueprint = member.network.blueprint.model_copy(update={"space": space})
        parts[member] = store.publish(
            member.name, blueprint, training, dump_weights(member.network)
        )

    def merged(old: Sequence[Manifest], members: Iterable[Member]) -> tuple[Part, ...]:
        """The base's parts in order, with those replaced swapped, and the new ones."""
        trained = [member for member in members if member.trained]
        successors = {m.replaces.digest: parts[m] for m in trained if m.replaces}
        lineup = [successors.get(part.digest, part) for part in old]
        for new in (parts[member] for member in trained if not member.replaces):
            # The first encoder that fits is used, so a new one goes before any that would hide it.
            hiding = (
                index
                for index, part in enumerate(lineup)
                if part in old and new.role == "encoder" and set(part.fields) <= set(new.fields)
            )
            lineup.insert(next(hiding, len(lineup)), new)
        for stranger in (part for part in lineup if not part.belongs_to(space)):
            log.info(
                "Left out %s: it took no part in this run, which has a new space.", stranger.ref
            )
        return tuple(part.part for part in lineup if part.belongs_to(space))

    known = base.record.sources if base else {}
    sources = {}
    for source in dict.fromkeys([*known, *assembly.encoders]):
        old = base.encoders(source) if base and source in known else []
        own = [assembly.encoders[source]] if source in assembly.encoders else []
        if encoders := merged(old, own):
            weight = assembly.weights.get(source) or known[source].weight
            sources[source] = Source(weight=weight, encoders=encoders)
    record = Record(
        name=name,
        sources=sources,
        processors=merged(
            list(base.processors.values()) if base else [], assembly.processors.values()
        ),
        decoders=merged(base.decoders if base and not own_grid else [], assembly.decoders),
        boundaries=merged(base.boundaries if base else [], assembly.boundaries),
    )
    return store.publish_pipeline(name, record)
