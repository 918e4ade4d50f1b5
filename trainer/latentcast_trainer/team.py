"""The processes of a run: one, several on this machine, or those that torchrun started."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from latentcast.errors import LatentcastError
from latentcast.runtime.loading import pick_device

_RENDEZVOUS = "LATENTCAST_RENDEZVOUS"


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """The leader alone logs, saves and publishes."""
        return self.rank == 0

    def mean(self, value: float) -> float:
        if self.size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return total.item() / self.size


def is_launched() -> bool:
    return "WORLD_SIZE" in os.environ


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    device = pick_device(device_name)
    if not is_launched():
        yield Team(0, 1, device)
        return
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        os.environ.get(_RENDEZVOUS, "env://"),
        timeout=timedelta(hours=1),
        world_size=size,
        rank=rank,
    )
    try:
        yield Team(rank, size, device)
    finally:
        dist.destroy_process_group()


def launch(processes: int, arguments: Sequence[str]) -> None:
    """Run the trainer in local processes that meet through a file and talk on loopback alone."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        shared = os.environ | {
            _RENDEZVOUS: Path(folder, "rendezvous").as_uri(),
            "WORLD_SIZE": str(processes),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "OMP_NUM_THREADS": str(max(torch.get_num_threads() // processes, 1)),
        }
        command = [sys.executable, "-m", "latentcast_trainer", *arguments]
        workers = [
            subprocess.Popen(command, env=shared | {"RANK": str(n), "LOCAL_RANK": str(n)})
            for n in range(processes)
        ]
        try:
            while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
                time.sleep(0.2)
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
    if any(codes):
        raise LatentcastError("A training process failed; its message is above.")
