"""The two phases of an install.

| Phase | Runs | Has |
| fetch | only the package manager, with builds and scripts off | the user's indexes and their credentials |
| build | the package's own code | `install.network`, and no credentials |
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from orchestrator.config.errors import UserError
from orchestrator.config.pin import Pin
from orchestrator.sandbox.packages import hosts, indexes
from orchestrator.sandbox.packages.failures import explain
from orchestrator.sandbox.packages.indexes import Indexes
from orchestrator.sandbox.packages.recipe import Recipe
from orchestrator.sandbox.packages.workshop import Answer, Workshop, printable
from orchestrator.sandbox.runtime import Toolchain


@dataclass
class Phases:
    workshop: Workshop
    recipe: Recipe
    default_indexes: dict[Toolchain, str]
    """What each package manager has said, kept between installs."""

    async def install(self, pin: Pin, locked: bool) -> tuple[Pin, list[str], dict[str, str]]:
        """Fill the workshop's tree. Returns the complete pin, and the server's command and environment."""
        answer = await self._fetch(pin if locked else None)
        pin = msgspec.structs.replace(
            pin,
            version=answer.version,
            python=answer.python,
            requirements=answer.requirements,
            build_requirements=answer.build_requirements,
            node_modules=answer.node_modules,
        )
        if answer.builds:
            allow = self.workshop.server.manifest.install.network.allow
            answer = self._checked(await self.workshop.run(self._job("build", builds=answer.builds), allow, Indexes()))
        return pin, self._command(answer), answer.env

    async def _fetch(self, pin: Pin | None) -> Answer:
        workshop, recipe = self.workshop, self.recipe
        found, allow = Indexes(), []
        if recipe.fetches:
            workshop.progress("fetching the locked packages" if pin else "resolving dependencies")
            read = indexes.for_python if workshop.toolchain == "python" else indexes.for_node
            found = read(await self._default_index())
            package = None if recipe.folder else recipe.name
            allow = await hosts.reachable(found.remote, workshop.toolchain, package, workshop.bundle.decode())
        return self._checked(await workshop.run(self._job("fetch", pin=pin), allow, found))

    async def _default_index(self) -> str:
        """Asked in a sandbox, since the host need not have the package manager."""
        toolchain = self.workshop.toolchain
        if toolchain not in self.default_indexes:
            answer = self._checked(await self.workshop.run(self._job("default"), (), Indexes()))
            self.default_indexes[toolchain] = answer.default_index
        return self.default_indexes[toolchain]

    def _job(self, task: str, **details: Any) -> dict[str, Any]:
        return {"task": task, "recipe": self.recipe, **details}

    def _checked(self, answer: Answer) -> Answer:
        if answer.error:
            raise UserError(explain(self.workshop.server, answer))
        return answer

    def _command(self, answer: Answer) -> list[str]:
        server, own = self.workshop.server, answer.executables
        chosen = server.manifest.install.command
        offered = answer.others | own if chosen else own
        if name := chosen or (self.recipe.name or "").rpartition("/")[2]:
            for candidate in (name, name.replace("-", "_")):
                if candidate in offered:
                    return offered[candidate]
        if len(own) == 1 and not chosen:
            return next(iter(own.values()))
        problem = f"has no executable {chosen!r}" if chosen else f"has {'several' if own else 'no'} executables"
        if not (names := printable(", ".join(sorted(own or answer.others)[:30]))):
            raise UserError(f"{server.manifest.source} {problem}. Check that it is a server, in {server.file}")
        raise UserError(f"{server.manifest.source} {problem}. Set install.command in {server.file} to one of: {names}")
