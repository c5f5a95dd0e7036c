"""A request on the control socket, and the table of what can be asked."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.control.daemon import Daemon
from orchestrator.gateway.fleet import Fleet
from orchestrator.protocol.messages import Json


@dataclass(frozen=True)
class Request:
    daemon: Daemon
    note: Callable[[Any], None]
    descriptors: list[int]

    @property
    def fleet(self) -> Fleet:
        return self.daemon.gateway.fleet

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        self.fleet.on_progress.add(self.note)
        try:
            yield
        finally:
            self.fleet.on_progress.discard(self.note)


_METHODS: dict[str, Callable[..., Awaitable[Any]]] = {}


def method(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    _METHODS[function.__name__] = function
    return function


async def call(request: Request, name: str, params: Json) -> Any:
    if name not in _METHODS:
        raise UserError("The running daemon is of another version. Restart it: orchestrator down; orchestrator up -d")
    return await _METHODS[name](request, **params)
