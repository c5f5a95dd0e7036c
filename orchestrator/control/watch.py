"""Applies edits to the home's files as they are saved."""

import asyncio
from pathlib import Path

import watchfiles

from orchestrator.config import loader
from orchestrator.control.daemon import Daemon

QUIET_MS = 100
"""An editor's save is several changes. They are applied together once this long has passed without another."""


async def follow(daemon: Daemon) -> None:
    home, fleet = daemon.home, daemon.gateway.fleet

    def matters(_: watchfiles.Change, path: str) -> bool:
        return not Path(path).name.startswith((".", home.database.name))

    while True:
        folders, first = _folders(daemon), True
        changes = watchfiles.awatch(
            *folders,
            watch_filter=matters,
            recursive=False,
            step=QUIET_MS,
            debounce=4 * QUIET_MS,
            rust_timeout=500,
            yield_on_timeout=True,
        )
        try:
            async for changed in changes:
                if changed or first:  # The first pass covers whatever was saved before the watch began.
                    first = False
                    await asyncio.shield(fleet.reload())
                    if _folders(daemon) != folders:
                        break
        except FileNotFoundError:
            await asyncio.sleep(0.5)
        finally:
            await changes.aclose()


def _folders(daemon: Daemon) -> dict[Path, int]:
    """Each with its inode, since a checkout can replace one. A linked file is watched where it really is."""
    home = daemon.home
    own = [home.servers, home.profiles, home.networks]
    linked = [file.resolve().parent for folder in own for file in loader.files(folder) if file.is_symlink()]
    return {folder: folder.stat().st_ino for folder in (home.root, *own, *linked) if folder.is_dir()}
