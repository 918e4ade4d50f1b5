"""The one training loop."""

import logging
import math
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from latentcast.errors import DivergedError
from latentcast.progress import progress_bar
from latentcast.times import HOUR, format_duration, format_time
from latentcast_trainer.activations import Offload
from latentcast_trainer.batches import Batch
from latentcast_trainer.checkpoints import load_checkpoint, save_checkpoint
from latentcast_trainer.config import Config
from latentcast_trainer.objective import Objective
from latentcast_trainer.optimizers import Updater
from latentcast_trainer.sampling import Sampler
from latentcast_trainer.team import Team
from latentcast_trainer.tracking import Tracker

log = logging.getLogger(__name__)

# The share of a time budget that is planned for steps; validation and saving take the rest.
_PLANNED_SHARE = 0.85
_WORTH_ESTIMATING = 200


@dataclass
class Progress:
    """With the updater's state, all that a run needs to go on exactly."""

    steps: int
    step: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    """Of `seconds`, the time spent waiting for data."""
    skipped: int = 0
    best_loss: float = math.inf
    best: list[Tensor] = field(default_factory=list)


class Loop:
    def __init__(
        self,
        config: Config,
        objective: Objective,
        sampler: Sampler,
        validation: Callable[[], Iterable[Batch]],
        team: Team,
        folder: Path,
    ) -> None:
        self._config, self._objective, self._sampler = config, objective, sampler
        self._validation, self._team = validation, team
        self.checkpoint = folder / "checkpoint.pt"
        self._weights = [weight for weight in objective.parameters() if weight.requires_grad]
        self._updater = Updater(self._weights, config.optimizer)
        self._model: Objective | DistributedDataParallel = objective
        if team.size > 1:
            # Dropped sources and unvisited steps leave some parameters out of a pass.
            self._model = DistributedDataParallel(
                objective, find_unused_parameters=True, broadcast_buffers=False
            )
        offloads = config.activations == "offload" and team.device.type == "cuda"
        self._side_stream = torch.cuda.Stream() if offloads else None

    def run(self) -> Progress:
        """Train, and leave the networks with the weights that validated best."""
        config, team = self._config, self._team
        state = self._restore() or Progress(self._planned_steps())
        budget = 60 * config.minutes if config.minutes else math.inf
        marks = {
            math.ceil(state.steps * (n + 1) / config.validations) for n in range(config.validations)
        }
        with ExitStack() as stack:
            tracker = None
            if team.leads:
                tracker = Tracker(self.checkpoint.parent, config, state.step)
                stack.enter_context(closing(tracker))
            stream = stack.enter_context(closing(self._sampler.stream(state.step, state.steps)))
            saved = last = time.monotonic()
            for batches in progress_bar(stream, state.steps - state.step, "step", team.leads):
                state.waited += time.monotonic() - last
                values = self._step(state, batches)
                state.seconds += team.mean(time.monotonic() - last)
                last = time.monotonic()
                if state.seconds > budget and state.step < state.steps:
                    log.info(
                        "The time is up after %d of %d steps, before the schedules have ended.",
                        state.step,
                        state.steps,
                    )
                    state.steps = state.step
                if state.step in marks or state.step == state.steps:
                    values["validation_loss"] = self._validate(state, values["loss"])
                if tracker:
                    tracker.record(state.step, values)
                done = state.step == state.steps
                if team.leads and (done or last - saved >= config.checkpoint_seconds):
                    self._save(state)
                    saved = last
                state.seconds += team.mean(time.monotonic() - last)
                last = time.monotonic()
                if done:
                    break
        if state.best:
            self._updater.assign(state.best)
        return state

    def _step(self, state: Progress, batches: Sequence[Batch]) -> dict[str, float]:
        loss = self._team.mean(self._backward(batches, state.step))
        norm = self._updater.clip().item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise self._diverged(state, "gradient" if math.isfinite(loss) else "loss", batches)
        self._updater.update(state.step, state.steps)
        rate, horizon = self._updater.rate(state.step, state.steps), batches[0].leads[-1] / HOUR
        state.step += 1
        state.skipped += sum(batch.skipped for batch in batches)
        return {"loss": loss, "gradient_norm": norm, "rate": rate, "horizon_hours": horizon}

    def _backward(self, batches: Sequence[Batch], step: int) -> float:
        # Whatever a network draws at random is then a function of the step, as the data is.
        torch.manual_seed(hash((self._config.seed, step, self._team.rank)))
        total = torch.zeros((), device=self._team.device)
        for batch in batches:
            with self._syncing(batch is batches[-1]):
                offloads = self._config.activations == "offload"
                with Offload(self._side_stream) if offloads else nullcontext():
                    loss = self._model(batch) / len(batches)
                loss.backward()
            total += loss.detach()
        return total.item()

    def _syncing(self, last: bool) -> AbstractContextManager[Any]:
        if isinstance(self._model, DistributedDataParallel) and not last:
            return self._model.no_sync()
        return nullcontext()

    def _validate(self, state: Progress, training_loss: float) -> float:
        self._objective.eval()
        with torch.no_grad(), self._updater.averaged():
            losses = [self._objective(batch).item() for batch in self._validation()]
        for network in self._objective.networks:
            network.train(any(weight.requires_grad for weight in network.parameters()))
        loss = sum(losses) / len(losses)
        if not math.isfinite(loss):
            raise self._diverged(state, "validation loss", ())
        if loss < state.best_loss:
            state.best_loss = loss
            state.best = [mean.to("cpu", copy=True) for mean in self._updater.average]
        log.info(
            "step %d of %d: loss %.4f, validation %.4f",
            state.step,
            state.steps,
            training_loss,
            loss,
        )
        return loss

    def _planned_steps(self) -> int:
        """Turn a time budget into steps once, so that schedules and resuming need no clock."""
        steps, minutes = self._config.steps, self._config.minutes
        if steps is not None and steps < _WORTH_ESTIMATING:
            return steps
        saved = [weight.detach().clone() for weight in self._weights]
        trial, seconds = Updater(self._weights, self._config.optimizer), []
        # The first trial warms up, at the horizon that needs most memory; the rest are timed.
        for step, progress in enumerate((1, 0.125, 0.375, 0.625, 0.875)):
            began = time.monotonic()
            batches, read = self._sampler.draw(step, progress), time.monotonic()
            self._backward(batches, step)
            trial.update(0, 1 << 30)
            seconds.append(max(time.monotonic() - read, (read - began) / self._config.data.readers))
        self._updater.assign(saved)
        each = self._team.mean(sum(seconds[1:]) / len(seconds[1:]))
        steps = steps or max(int(_PLANNED_SHARE * 60 * (minutes or 0) / each), 1)
        log.info(
            "%d steps will take about %.1f minutes and %.1f GiB of %s memory, and up to %d MiB of "
            "cached fields.",
            steps,
            steps * each / 60,
            _peak_bytes(self._team.device) / 2**30,
            self._team.device.type.upper(),
            self._config.data.cache_mib,
        )
        return steps

    def _save(self, state: Progress) -> None:
        save_checkpoint(
            self.checkpoint, {"progress": vars(state), "updater": self._updater.state_dict()}
        )

    def _restore(self) -> Progress | None:
        if (saved := load_checkpoint(self.checkpoint)) is None:
            return None
        self._updater.load_state_dict(saved["updater"])
        state = Progress(**saved["progress"])
        log.info("Going on from step %d of %d.", state.step, state.steps)
        return state

    def _diverged(self, state: Progress, what: str, batches: Sequence[Batch]) -> DivergedError:
        where = ""
        if batches:
            starts = ", ".join(format_time(t) for batch in batches for t in batch.clock.times)
            where = f" (starts {starts}; leads to {format_duration(batches[0].leads[-1])})"
        kept = f" The last good checkpoint is {self.checkpoint}." * self.checkpoint.exists()
        return DivergedError(
            f"The {what} is not finite at step {state.step + bool(batches)}{where}.\n"
            f"Lower optimizer.lr, or check the data.{kept}"
        )


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
