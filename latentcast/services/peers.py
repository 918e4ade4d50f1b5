"""Where the replicas of each role are: at configured addresses, or wherever Serve put them."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from latentcast.contract.manifest import Role
from latentcast.errors import UnavailableError
from latentcast.wire.transport import LEASE

_ROLL_CALL_SECONDS = 10

Applications = Callable[[str], Any]
"""`ray.serve.get_app_handle`. Each role's application is named after the role."""


@dataclass(frozen=True)
class Lease:
    """The right to one call on one replica. It ends when that call does."""

    address: str
    metadata: tuple[tuple[str, str], ...] = ()
    request: Any = None
    """The Serve request that stays open meanwhile."""

    def abandon(self) -> None:
        """Give it back, in case the call never arrived."""
        if self.request is not None:
            self.request.cancel()


class Peers:
    """A role with configured `addresses` is there; any other is an application in this cluster."""

    def __init__(
        self, addresses: Mapping[Role, Sequence[str]], applications: Applications | None = None
    ) -> None:
        self._turns = {role: itertools.cycle(listed) for role, listed in addresses.items()}
        self._known = {(role, each) for role, listed in addresses.items() for each in listed}
        self._applications = applications
        self._handles: dict[Role, Any] = {}

    async def lease(self, role: Role) -> Lease:
        """Wait for a replica with room for one more call."""
        if role in self._turns:
            return Lease(next(self._turns[role]))
        try:
            handle = self._handles.get(role) or await asyncio.to_thread(self._handle, role)
            request = handle.options(method_name="lease", stream=True).remote()
            try:
                address, token = await anext(request)
            except asyncio.CancelledError:
                request.cancel()
                raise
        except Exception as error:
            raise _none_running(role) from error
        return Lease(address, ((LEASE, token),), request)

    def address_of(self, role: Role, replica: str) -> str:
        """The address of the replica that a ticket names, if it is one of the role's."""
        if (role, replica) not in self._known and role not in self._turns:
            try:
                roll = self._handle(role).broadcast("address")
                answers = roll.results(timeout_s=_ROLL_CALL_SECONDS, return_exceptions=True)
            except Exception as error:
                raise _none_running(role) from error
            # Replicas stay known, since one that is draining no longer answers a roll call.
            self._known.update((role, each) for each in answers if isinstance(each, str))
        if (role, replica) not in self._known:
            raise UnavailableError(
                f"The ticket names a replica that is not one of this service's {role}s. "
                "Try again, or add it to the service's peers."
            )
        return replica

    def _handle(self, role: Role) -> Any:
        if self._applications is None:
            raise _none_running(role)
        if role not in self._handles:
            self._handles[role] = self._applications(role)
        return self._handles[role]


def _none_running(role: Role) -> UnavailableError:
    return UnavailableError(f"No {role} is available. Try again.")
