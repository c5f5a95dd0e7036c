"""A manifest made ready for use: named, with its networks looked up and its variables expandable."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Manifest, Mount

VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
"""`${workspace}` or `${secret:NAME}`. `$${` is a literal `${`."""


@dataclass(frozen=True)
class Server:
    name: str
    file: Path
    manifest: Manifest
    """With every `extends` of its networks already folded into `allow`."""

    @property
    def prefix(self) -> str:
        return self.name if self.manifest.prefix is None else self.manifest.prefix

    @cached_property
    def needs_workspace(self) -> bool:
        return "workspace" in self._variables()

    @cached_property
    def secret_names(self) -> frozenset[str]:
        return frozenset(name.removeprefix("secret:") for name in self._variables() if name.startswith("secret:"))

    def path(self, text: str) -> Path:
        """A path from the manifest. A relative one starts at the manifest's folder, never the current directory."""
        return self.file.parent / Path(text).expanduser()

    def expand(self, text: str, workspace: Path | None, secrets: Mapping[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            if found[2] == "workspace":
                if workspace is None:
                    raise UserError(
                        f"{self.name} works on a workspace and none is set. Pass --workspace FOLDER; "
                        "/ and the user's home directory are never taken for one."
                    )
                return str(workspace)
            name = found[2].removeprefix("secret:")
            if name not in secrets:
                raise UserError(f"{self.file} needs the secret {name!r}. Set it: orchestrator secret set {name}")
            return secrets[name]

        return VARIABLE.sub(value, text)

    def mounts(self, workspace: Path | None) -> list[Mount]:
        """The mounts, with absolute paths."""
        return [
            mount.model_copy(update={"path": str(self.path(self.expand(mount.path, workspace, {})))})
            for mount in self.manifest.mounts
        ]

    def _variables(self) -> Iterator[str]:
        manifest = self.manifest
        paths = (mount.path for mount in manifest.mounts)
        client = filter(None, (manifest.oauth.client_id, manifest.oauth.client_secret)) if manifest.oauth else ()
        for text in (*manifest.args, *manifest.env.values(), *manifest.headers.values(), *paths, *client):
            yield from (found[2] for found in VARIABLE.finditer(text) if not found[1])
