"""Whether the default pipeline is loaded. A broken deploy must leave a way to undo it."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from latentcast.errors import LatentcastError, UnavailableError
from latentcast.services.logs import log
from latentcast_gateway.admission import Admission
from latentcast_gateway.catalogue import Catalogue
from latentcast_gateway.replicas import Replicas

_POLL_SECONDS = 1


class Readiness:
    def __init__(
        self,
        catalogue: Catalogue,
        admission: Admission,
        replicas: Replicas,
        services: Iterable[str],
    ) -> None:
        self._catalogue, self._admission, self._replicas = catalogue, admission, replicas
        self.checks, self._services = health.aio.HealthServicer(), ("", *services)
        self.is_ready, self._tried = False, 0

    async def load(self) -> None:
        """Raises unless the fault is in what was deployed, which takes a gateway to undo."""
        deploys = await self._deploys()
        try:
            running = await asyncio.to_thread(self._catalogue.named, "")
            self._admission.check(running)
            await self._replicas.warm(running)
            self.is_ready = True
        except LatentcastError as error:
            if not deploys or isinstance(error, UnavailableError):
                raise
            cause = f"{error} Not serving until a deploy or a rollback succeeds."
            log("gateway", "deployed pipeline does not load", logging.ERROR, error=cause)
        self._tried = deploys
        status = HealthCheckResponse.SERVING if self.is_ready else HealthCheckResponse.NOT_SERVING
        for service in self._services:
            await self.checks.set(service, status)

    async def await_repair(self) -> None:
        """It may come through any gateway of the store."""
        while not self.is_ready:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(LatentcastError, OSError):
                if await self._deploys() != self._tried:
                    await self.load()

    async def _deploys(self) -> int:
        catalogue = self._catalogue
        return len(await asyncio.to_thread(catalogue.ledger.entries, catalogue.default_name))
