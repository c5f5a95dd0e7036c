"""What a runtime on this machine keeps in the home's state: packages, servers' homes, and scratch folders."""

import asyncio
import errno
import hashlib
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox import trees

NOBODY = (65534, 65534)
_DIGEST = re.compile(r"sha256:([0-9a-f]{64})")


def default_user() -> tuple[int, int]:
    return NOBODY if os.geteuid() == 0 else (os.geteuid(), os.getegid())


class Storage(ABC):
    """The part of a runtime that is the same for all those whose sandboxes can mount this machine's folders."""

    name: str

    def __init__(self, home: Home) -> None:
        self.home = home
        self.label = hashlib.sha256(os.fsencode(home.root)).hexdigest()[:16]
        """Tells this home's sandboxes from those of other homes."""
        self.sibling: Storage | None = None
        """The other runtime, which the last daemon of this home may have used."""
        self._root = home.state.resolve() / "sandbox"

    async def reap(self) -> None:
        if self.sibling and any(self.folder(self.sibling.name).iterdir()):
            with suppress(UserError):  # Its engine is down. What it left stays on record, for the next time.
                await self.sibling.end_all()
        await self.end_all()

    @abstractmethod
    async def end_all(self) -> None:
        """End this runtime's sandboxes, then clear its scratch folders."""

    def folder(self, name: str) -> Path:
        """A folder that no other user can enter, so that modes and owners below it matter only inside sandboxes."""
        self._root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.mkdir(mode=0o700, exist_ok=True)
        (self._root / name).mkdir(exist_ok=True)
        return self._root / name

    def scratch(self) -> Path:
        """A new folder for one sandbox's own files. Its name is unique on the machine."""
        path = self.folder(self.name) / f"orchestrator_{secrets.token_hex(8)}"
        path.mkdir()
        return path

    def clear_scratch(self) -> None:
        for path in self.folder(self.name).iterdir():
            trees.remove(path)

    @asynccontextmanager
    async def staging(self) -> AsyncIterator[Path]:
        outer = self.scratch()
        try:
            (path := outer / "staging").mkdir()
            if os.geteuid() == 0:
                os.chown(path, *NOBODY)
            yield path
        finally:
            await asyncio.to_thread(trees.remove, outer)

    async def store(self, tree: Path) -> str:
        try:
            return await asyncio.to_thread(self._store, tree)
        except OSError as error:
            raise UserError(f"cannot store the package in {self._root}: {error}") from error

    def _store(self, tree: Path) -> str:
        if Path(os.path.realpath(tree)) != tree or not tree.is_dir() or not tree.is_relative_to(self._root / self.name):
            raise UserError(f"the installation left no real folder at {tree.name}; check the package's install scripts")
        digest = trees.seal(tree)
        try:
            tree.rename(self.folder("packages") / digest)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
        return f"sha256:{digest}"

    def has(self, package: str) -> bool:
        found = _DIGEST.fullmatch(package)
        return found is not None and (self._root / "packages" / found[1]).is_dir()

    def package_folder(self, package: str) -> Path:
        if not self.has(package):
            raise UserError(f"the package {package} is not installed; run `orchestrator restart` to install it")
        return self._root / "packages" / package.removeprefix("sha256:")

    def home_folder(self, name: str, user: tuple[int, int]) -> Path:
        """A server's lasting home. Under a root daemon it follows the sandbox's user, which follows its mounts."""
        readable = "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in name[:48])
        path = self.folder("homes") / f"{readable}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
        path.mkdir(exist_ok=True)
        path.chmod(0o700)
        if os.geteuid() == 0 and ((status := path.stat()).st_uid, status.st_gid) != user:
            for entry in trees.walk(path):
                os.chown(entry.name, *user, dir_fd=entry.folder, follow_symlinks=False)
            os.chown(path, *user)
        return path
