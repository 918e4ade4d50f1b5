"""What each recipe trains and what it freezes. The loop is the same for all."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.space import Channel
from latentcast.errors import InputError
from latentcast.fields import Field
from latentcast.grids import Grid, LatLonGrid
from latentcast.inputs import Archive
from latentcast.models import family
from latentcast.times import format_duration
from latentcast.variables import variable
from latentcast_trainer.assembly import Assembly, Member
from latentcast_trainer.config import SourceConfig
from latentcast_trainer.datasets import require_fields, weather_in
from latentcast_trainer.sizing import pick_size
from latentcast_trainer.workshop import Workshop

log = logging.getLogger(__name__)

Sources = Mapping[str, SourceConfig]


def assemble(shop: Workshop, sources: Sources) -> Assembly:
    if shop.base is None:
        assembly = _pretrain(shop, sources)
    else:
        assembly = _Adaptation(shop, sources, shop.base).assemble()
    for name, source in sources.items():
        known = shop.base and shop.base.record.sources.get(name)
        assembly.weights[name] = source.weight or (known.weight if known else 1.0)
    if all(member.network.blueprint.is_regional for member in assembly.encoders.values()):
        raise InputError(
            "A regional source refines a latent that covers the whole area, so give the base's "
            "source too: sources.NAME.path=PATH for each, and data.target=PATH."
        )
    for decoder in assembly.decoders:
        require_fields(shop.data.truth, _fields(decoder), "the decoder writes")
    _require_reachable(assembly)
    return assembly


def _require_reachable(assembly: Assembly) -> None:
    """The published pipeline must serve a plain request: every field, at its longest step."""
    steps = sorted({*assembly.processors, *(assembly.base.processors if assembly.base else ())})
    for short, long in pairwise(steps):
        if long % short:
            raise InputError(
                f"A step of {format_duration(short)} does not divide {format_duration(long)}."
            )
    for channel in assembly.chain().outputs:
        if channel.window and (
            channel.window % min(assembly.processors) or steps[-1] % channel.window
        ):
            raise InputError(
                f"{channel.field} covers {format_duration(channel.window)}, which must divide the "
                "longest step and be a multiple of a step that this data can train. "
                "Change data.window, or give data at that interval."
            )


def _pretrain(shop: Workshop, sources: Sources) -> Assembly:
    config, truth = shop.config, shop.data.truth
    named = config.data.outputs or (None if config.data.target else config.data.fields)
    fields = named or weather_in(truth)
    require_fields(truth, fields, "the decoder is to write")
    grid = truth.grid(_stored(truth, fields))
    outputs = shop.channels(truth, fields, grid, "the decoder is to write")
    if shop.model.get("size") == "auto":
        shop.model = pick_size(config, grid, outputs, len(shop.period.within(truth.times(fields))))
    architecture, settings = shop.architecture(None)
    space = family(architecture).space(config.name, settings, grid, outputs)
    assembly = Assembly(None, space)
    for source in sources:
        assembly.encoders[source] = _new_encoder(shop, assembly, sources, source, None, warm=False)
    label = f"processor-{format_duration(config.step)}"
    assembly.processors[config.step] = shop.trainable(
        label, "processor", space, None, warm=False, step=config.step
    )
    assembly.decoders.append(
        shop.trainable("decoder", "decoder", space, None, warm=False, fields=outputs)
    )
    if config.boundary.fields:
        _add_boundaries(shop, assembly, outputs)
    return assembly


def _add_boundaries(shop: Workshop, assembly: Assembly, outputs: Sequence[Channel]) -> None:
    config, grid = shop.config.boundary, assembly.space.grid
    if grid.spans(LatLonGrid.globe(19, 36)):
        raise InputError("This data is global, so it has no boundary. Use the pretrain recipe.")
    rim = config.rim or max(round(min(grid.shape) / 8), 1)
    if grid.rim(rim).all():
        raise InputError(f"A rim of {rim} points leaves no interior in {grid}. Lower boundary.rim.")
    everything = [channel.field for channel in outputs if not channel.window]
    for index, fields in enumerate(config.fields):
        wanted = everything if fields == "all" else fields
        channels = shop.channels(shop.data.truth, wanted, grid, "the boundary is to hold")
        label = f"boundary-{index + 1}" if index else "boundary"
        assembly.boundaries.append(
            shop.trainable(
                label, "encoder", assembly.space, None, warm=False, fields=channels, rim=rim
            )
        )


def _new_encoder(
    shop: Workshop,
    assembly: Assembly,
    sources: Sources,
    source: str,
    like: Manifest | None,
    warm: bool,
    fields: Sequence[Field] | None = None,
) -> Member:
    """An encoder on its source's own grid. By default it reads every instantaneous field."""
    archive = shop.data.inputs[source]
    fields = sources[source].fields or fields
    fields = fields or [f for f in weather_in(archive) if not _windowed(f)]
    require_fields(archive, fields, "the encoder is to read")
    keeps_grid = like and shop.config.task == "finetune"
    grid = like.grid if like and keeps_grid else archive.grid(_stored(archive, fields))
    if holed := shop.survey(archive, grid).always_holed([f for f in fields if not _windowed(f)]):
        names = ", ".join(map(str, holed))
        if sources[source].fields or len(holed) == len(fields):
            raise InputError(
                f"{archive.describe()} always has missing values (NaN) in {names}, and inputs are "
                "never filled in. Choose the encoder's fields with data.fields."
            )
        log.info("The encoder does not read %s, which always has missing values.", names)
        fields = [field for field in fields if field not in holed]
    channels = shop.channels(archive, fields, grid, "the encoder is to read")
    label = "encoder" if len(sources) == 1 else f"encoder-{source}"
    return shop.trainable(
        label, "encoder", assembly.space, like, warm=warm, grid=grid, fields=channels
    )


@dataclass
class _Adaptation:
    """A run on a base: the task places its trained parts, and frozen ones fill the rest."""

    shop: Workshop
    sources: Sources
    base: Pipeline

    def assemble(self) -> Assembly:
        assembly = Assembly(self.base, self.base.space)
        tasks: dict[str, Callable[[Assembly], None]] = {
            "encoder": self._encoder,
            "processor": self._processor,
            "decoder": self._decoder,
            "finetune": self._finetune,
        }
        tasks[self.shop.config.task](assembly)
        for source in self.sources:
            if source not in assembly.encoders:
                assembly.encoders[source] = self.shop.frozen(self._reader(source))
        for step, processor in self.base.processors.items():
            if step not in assembly.processors and self._resolves(step):
                assembly.processors[step] = self.shop.frozen(processor)
        tuned = [member.replaces for member in assembly.boundaries]
        # They would only cost time in a run that trains nothing but other encoders.
        for boundary in self.base.boundaries if self.shop.config.task != "encoder" else ():
            if boundary not in tuned and _holds(self.shop.data.truth, boundary):
                assembly.boundaries.append(self.shop.frozen(boundary))
        if self.shop.config.task != "decoder":
            replaced = [member.replaces for member in assembly.decoders]
            scorable = [d for d in self.base.decoders if _holds(self.shop.data.truth, d)]
            # With none to score against, the first is kept so that the error names its fields.
            for decoder in scorable or ([] if replaced else self.base.decoders[:1]):
                if decoder not in replaced:
                    assembly.decoders.append(self.shop.frozen(decoder))
        return assembly

    def _encoder(self, assembly: Assembly) -> None:
        replace = self.shop.config.replace and self.shop.config.replace.lower()
        if replace:
            if replace not in self.sources:
                raise InputError(f"replace={replace} needs its data: sources.{replace}.path=PATH.")
            old = self._reader(replace, required=False)
            kept = [f for f in _fields(old) if self.shop.data.inputs[replace].availability(f)]
            member = _new_encoder(self.shop, assembly, self.sources, replace, old, True, kept)
            member.replaces, assembly.encoders[replace] = old, member
            return
        # Sources that the base has stay frozen beside new ones. If all are known, each of them
        # gains an alternative encoder.
        new = [source for source in self.sources if source not in self.base.record.sources]
        for source in new or self.sources:
            like = self.base.encoders(next(iter(self.base.record.sources)) if new else source)[0]
            assembly.encoders[source] = _new_encoder(
                self.shop, assembly, self.sources, source, like, warm=True
            )

    def _processor(self, assembly: Assembly) -> None:
        step = self.shop.config.step
        if not self._resolves(step, always_longest=False):
            raise InputError(f"A {format_duration(step)} processor needs truth at that interval.")
        like = self.base.processors.get(step) or next(iter(self.base.processors.values()))
        assembly.processors[step] = self._trainable_processor(like, step)

    def _decoder(self, assembly: Assembly) -> None:
        truth, own_grid = self.shop.data.truth, self.shop.config.own_grid
        written = set() if own_grid else {channel.field for channel in self.base.channels}
        fields = self.shop.config.data.outputs or [f for f in weather_in(truth) if f not in written]
        if not fields:
            raise InputError(f"{truth.describe()} has no field that the base does not yet write.")
        if taken := written.intersection(fields):
            raise InputError(
                f"The base already writes {min(map(str, taken))}. Leave it out of data.outputs, "
                "or improve it with: finetune parts=decoder"
            )
        require_fields(truth, fields, "the decoder is to write")
        grid = truth.grid(_stored(truth, fields)) if own_grid else self.base.grid
        if not self.base.space.grid.spans(grid):
            raise InputError(
                f"The truth covers {grid}, but the latent only {self.base.space.grid}."
            )
        assembly.decoders.append(
            self._trainable_decoder("decoder", self.base.decoders[0], fields, grid, warm=own_grid)
        )

    def _finetune(self, assembly: Assembly) -> None:
        chosen, outputs = self._chosen(), self.shop.config.data.outputs
        for source in self.sources:
            if (old := self._reader(source, among=chosen)) in chosen:
                assembly.encoders[source] = _new_encoder(
                    self.shop, assembly, self.sources, source, old, True, _fields(old)
                )
                assembly.encoders[source].replaces = old
        for step, old in self.base.processors.items():
            if old in chosen and self._resolves(step):
                assembly.processors[step] = self._trainable_processor(old, step)
        decoders = [decoder for decoder in self.base.decoders if decoder in chosen]
        if outputs and len(decoders) != 1:
            raise InputError("data.outputs changes one decoder. Name that one in parts=.")
        for index, old in enumerate(decoders):
            if outputs or len(decoders) == 1 or _holds(self.shop.data.truth, old):
                label = f"decoder-{index + 1}" if index else "decoder"
                member = self._trainable_decoder(
                    label, old, outputs or _fields(old), old.grid, warm=True
                )
                member.replaces = old
                assembly.decoders.append(member)
        for index, old in enumerate(self.base.boundaries):
            if old in chosen and _holds(self.shop.data.truth, old):
                label = f"boundary-{index + 1}" if index else "boundary"
                member = self.shop.trainable(
                    label,
                    "encoder",
                    self.base.space,
                    old,
                    warm=True,
                    fields=old.fields,
                    rim=old.rim,
                )
                member.replaces = old
                assembly.boundaries.append(member)
        for wanted in self.shop.config.parts:
            if not any(m.replaces and _answers_to(m.replaces, wanted) for m in assembly.trained):
                raise InputError(f"This data cannot train {wanted}: it lacks its source or times.")

    def _chosen(self) -> list[Manifest]:
        parts, names = list(self.base.manifests.values()), self.shop.config.parts
        for name in names:
            if not any(_answers_to(part, name) for part in parts):
                listed = ", ".join(part.name for part in parts)
                raise InputError(f"parts={name} matches nothing. Give a role, or one of: {listed}.")
        return [part for part in parts if not names or any(_answers_to(part, n) for n in names)]

    def _trainable_processor(self, like: Manifest, step: timedelta) -> Member:
        label = f"processor-{format_duration(step)}"
        member = self.shop.trainable(
            label, "processor", self.base.space, like, warm=True, step=step
        )
        member.replaces = self.base.processors.get(step)
        return member

    def _trainable_decoder(
        self, label: str, like: Manifest, fields: Sequence[Field], grid: Grid, warm: bool
    ) -> Member:
        channels = self.shop.channels(self.shop.data.truth, fields, grid, "the decoder writes")
        return self.shop.trainable(
            label, "decoder", self.base.space, like, warm=warm, grid=grid, fields=channels
        )

    def _reader(
        self, source: str, among: Sequence[Manifest] = (), required: bool = True
    ) -> Manifest:
        """The base's first encoder that can read this source's data, preferring those `among`."""
        if source not in self.base.record.sources:
            listed = ", ".join(self.base.record.sources)
            raise InputError(f"The base has no source {source!r}; it has: {listed}.")
        archive = self.shop.data.inputs[source]
        encoders = sorted(self.base.encoders(source), key=lambda encoder: encoder not in among)
        reader = next((e for e in encoders if _holds(archive, e)), encoders[0])
        if required and not (reader in among and self.sources[source].fields):
            require_fields(archive, _fields(reader), f"{reader.ref} reads")
        return reader

    def _resolves(self, step: timedelta, always_longest: bool = True) -> bool:
        """Whether the truth has times `step` apart, so that a processor of it can be judged."""
        if always_longest and step == max(self.base.processors):
            return True
        truth = self.shop.data.truth
        times = self.shop.period.within(truth.times(weather_in(truth)[:1]))
        return any(not step % (later - earlier) for earlier, later in pairwise(times))


def _answers_to(part: Manifest, name: str) -> bool:
    return name.lower() in (part.role, f"{part.role}s", part.name, part.ref)


def _fields(part: Manifest | Member) -> list[Field]:
    blueprint = part.network.blueprint if isinstance(part, Member) else part
    return [channel.field for channel in blueprint.fields]


def _holds(archive: Archive, part: Manifest) -> bool:
    return all(archive.availability(field) for field in _fields(part))


def _windowed(field: Field) -> bool:
    return variable(field.variable, "1").reduction is not None


def _stored(archive: Archive, fields: Sequence[Field]) -> Field:
    """A field to take the grid from; derived ones have none of their own."""
    return next((field for field in fields if field in archive.fields), archive.fields[0])
