"""Starts and reaps sandboxes that are pairs of containers."""

import asyncio
import json
import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar, get_args

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox import seccomp
from orchestrator.sandbox.box import DoorOutput, Process, Sandbox, whole
from orchestrator.sandbox.docker import container, images, settings
from orchestrator.sandbox.docker.container import Container
from orchestrator.sandbox.docker.engine import Engine, EngineDown, explained
from orchestrator.sandbox.docker.settings import Settings
from orchestrator.sandbox.layout import Layout, door_layout, program_layout, source_error
from orchestrator.sandbox.quota import Quota
from orchestrator.sandbox.runtime import Base, Box, OpenDoor, Output, Progress, Spec, Toolchain
from orchestrator.sandbox.storage import Storage

HOME_LABEL = "orchestrator.home"

T = TypeVar("T")


class Docker(Storage):
    name = "docker"

    def __init__(self, home: Home, *, pipes: bool = True) -> None:
        """Without `pipes`, stdio always goes through the engine, as it must for an engine in a VM."""
        super().__init__(home)
        self.pipes = pipes
        self.shell_less: set[str] = set()
        """The images whose shell failed to open the pipes."""
        self.plain_paths: set[tuple[str, str]] = set()
        """Images, and paths that are known not to be symlinks in them."""
        self.orphans: list[str] = []
        """Containers that could not be removed, because the engine was down."""
        self._engine: Engine | None = None
        self._connecting = asyncio.Lock()
        self._building = {name: asyncio.Lock() for name in get_args(Toolchain)}

    async def _with_engine(self, job: Callable[[Engine], T]) -> T:
        """Run a blocking job. The engine may have been restarted, with other settings, since it was last used."""
        async with self._connecting:
            engine = self._engine = self._engine or await asyncio.to_thread(Engine.connect)
        try:
            return await asyncio.to_thread(job, engine)
        except EngineDown:
            self._engine = None
            raise

    async def check(self) -> str:
        engine = await asyncio.to_thread(Engine.connect)
        engine.api.close()
        return engine.description

    async def toolchain(self, name: Toolchain, progress: Progress) -> Base:
        report = _on_loop(progress)
        if name != "python":
            await self.toolchain("python", progress)  # The door's. It is built now, while there is progress to show.
        async with self._building[name]:
            return await self._with_engine(lambda engine: images.toolchain(engine, name, report))

    async def image(self, reference: str, progress: Progress) -> Base:
        report = _on_loop(progress)
        base = await self._with_engine(lambda engine: images.pull(engine, reference, report))
        await self.toolchain("python", progress)  # The door's. It is built now, while there is progress to show.
        return base

    async def start(self, spec: Spec, open_door: OpenDoor, output: Output) -> Box:
        door_base = await self.toolchain("python", lambda _: None)
        attempt = await self._with_engine(lambda engine: self._prepare(engine, spec, door_base))
        try:
            return await attempt.run(open_door, output)
        except BaseException as error:
            await whole(attempt.clean_up())
            if isinstance(error, OSError):
                raise UserError(f"{spec.server}: cannot start a sandbox: {error}; run `orchestrator doctor`") from error
            raise

    def _prepare(self, engine: Engine, spec: Spec, door_base: Base) -> "_Attempt":
        for name in list(self.orphans):
            container.remove(engine, name)
        self.orphans.clear()
        door, program = (images.inspect(engine, base.digest or base.image) for base in (door_base, spec.base))
        if not (door and program):
            raise UserError(f"the image {spec.base.image} is no longer in the engine; run `orchestrator restart`")
        return _Attempt(self, engine, spec, door, program)

    async def end_all(self) -> None:
        await self._with_engine(self._reap)

    def _reap(self, engine: Engine) -> None:
        with explained("list this home's sandboxes"):
            found = engine.api.containers(all=True, filters={"label": f"{HOME_LABEL}={self.label}"})
        # Podman will not remove a door before the program that uses its network.
        for leftover in sorted(found, key=lambda each: each["Names"][0].endswith("_door")):
            container.remove(engine, leftover["Id"])
        self.clear_scratch()

    async def close(self) -> None:
        if self._engine:
            self._engine.api.close()
            self._engine = None


class _Attempt:
    """Everything made for one sandbox, so that it can all be removed from any point."""

    def __init__(self, runtime: Docker, engine: Engine, spec: Spec, door_image: Settings, image: Settings) -> None:
        self._runtime, self._engine, self._spec = runtime, engine, spec
        self._door_image, self._image = door_image, image
        self._is_ours = spec.base.image.startswith(images.TOOLCHAIN_PREFIX) and not spec.base.digest
        self._scratch: Path | None = None
        self._containers: list[Container] = []
        self._tasks: list[asyncio.Future[Process]] = []
        self._door_created, self._door_started, self._door_ready = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def run(self, open_door: OpenDoor, output: Output) -> Box:
        self._scratch = scratch = self._runtime.scratch()
        # In a rootless engine the user is uid 0, and any other uid would write files that the user does not own.
        inner = (0, 0) if self._engine.has("rootless") else None
        layout = await whole(asyncio.to_thread(program_layout, self._spec, self._runtime, scratch, inner))
        sources = await asyncio.to_thread(_identities, layout)
        quota = layout.home and Quota(layout.home, layout.limits.home, lambda: self._containers[-1].pids())
        if quota:
            await quota.admit(self._spec.server)
        self._tasks = [
            asyncio.ensure_future(self._door(scratch, open_door)),
            asyncio.ensure_future(self._program(scratch, layout, output)),
        ]
        for step in asyncio.as_completed(self._tasks):
            await step
        # The engine mounts by path, so all that can be done about a swapped source is to look before and after.
        if await asyncio.to_thread(_identities, layout) != sources:
            raise UserError(f"{self._spec.server}: a mounted folder was replaced as the sandbox started; restart it")
        self._containers[-1].release()
        door, program = (task.result() for task in self._tasks)
        program.pid = await self._containers[-1].pid()
        return Sandbox(door, program, self.clean_up, quota.overflow if quota else None)

    async def _door(self, scratch: Path, open_door: OpenDoor) -> Process:
        layout, output = door_layout(), DoorOutput()

        async def create(door: Container) -> None:
            chosen = settings.for_door(self._engine, layout, self._door_image, door.binds)
            await door.create(self._completed(chosen), list(layout.command))

        process = await self._launch(scratch, "door", self._door_image, layout, output, create)
        self._containers[0].release()
        self._door_started.set()
        await output.open(process, open_door)
        self._door_ready.set()
        return process

    async def _program(self, scratch: Path, layout: Layout, output: Output) -> Process:
        async def create(program: Container) -> None:
            chosen = settings.for_program(self._engine, layout, self._image, program.binds, f"{scratch.name}_door")
            await program.create(self._completed(chosen), settings.command(layout, self._image))
            if not self._is_ours:
                await self._refuse_symlinks(program)
            # Our own image's shell holds the program back, so it can start while the door is still setting up.
            await (self._door_started if self._is_ours and program.binds else self._door_ready).wait()

        await self._door_created.wait()
        return await self._launch(scratch, "program", self._image, layout, output, create)

    async def _launch(
        self,
        scratch: Path,
        role: str,
        image: Settings,
        layout: Layout,
        output: Output,
        create: Callable[[Container], Awaitable[None]],
    ) -> Process:
        """With pipes if they can work, and again without if they turn out not to."""
        runtime = self._runtime
        # A shell drops the variables whose names it could not use.
        keeps_env = all(name.isascii() and name.isidentifier() and name != "_" for name in layout.env)
        piped = runtime.pipes and self._engine.shares_kernel and keeps_env and image["Id"] not in runtime.shell_less
        made = Container(self._engine, f"{scratch.name}_{role}", output, scratch / role if piped else None)
        self._containers.insert(0 if role == "door" else len(self._containers), made)
        await create(made)
        self._door_created.set()
        if process := await made.start():
            return process
        runtime.shell_less.add(image["Id"])
        await whole(made.remove())
        self._containers.remove(made)
        return await self._launch(scratch, role, image, layout, output, create)

    async def _refuse_symlinks(self, program: Container) -> None:
        """An image could use a link to get a folder mounted in one place and the covers of its secrets in another."""
        targets = {PurePosixPath(bind.target) for bind in self._spec.binds}
        layered = {parent for target in targets for parent in target.parents if parent in targets}
        outermost = [target for target in layered if targets.isdisjoint(target.parents)]
        for path in sorted({str(step) for target in outermost for step in (target, *target.parents[:-1])}):
            if (known := (self._image["Id"], path)) not in self._runtime.plain_paths:
                if await program.is_symlink(path):
                    raise UserError(
                        f"{self._spec.base.image} has a symlink at {path}; mount a folder that is elsewhere"
                    )
                self._runtime.plain_paths.add(known)

    def _completed(self, chosen: Settings) -> Settings:
        names = {"orchestrator.server": self._spec.server, "orchestrator.sandbox": self._spec.id}
        if self._engine.is_podman and self._scratch:
            # Podman's own profile allows user namespaces and the kernel's keyrings.
            if not (path := self._scratch / "seccomp.json").exists():
                path.write_text(json.dumps(seccomp.profile()))
            chosen["HostConfig"]["SecurityOpt"].append(f"seccomp={path}")
        return chosen | {"Labels": {HOME_LABEL: self._runtime.label, **names}}

    async def clean_up(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for made in reversed(self._containers):
            if not await made.remove():
                self._runtime.orphans.append(made.name)
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _identities(layout: Layout) -> list[tuple[int, int] | None]:
    """What each mounted folder is. Files are left out: an editor replaces one whenever it saves."""
    found: list[tuple[int, int] | None] = []
    for bind in layout.binds:
        if bind.source:
            try:
                if os.path.realpath(bind.source, strict=True) != str(bind.source):
                    raise source_error(bind.source)
                status = bind.source.lstat()
            except OSError as error:
                raise source_error(bind.source, error) from error
            found.append((status.st_dev, status.st_ino) if bind.is_dir else None)
    return found


def _on_loop(progress: Progress) -> Progress:
    loop = asyncio.get_running_loop()

    def report(line: str) -> None:
        loop.call_soon_threadsafe(progress, line)

    return report
