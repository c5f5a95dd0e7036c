"""A connection to an engine, what that engine can do, and its errors in a user's terms."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.sandbox.bubblewrap.cgroups import no_swap
from orchestrator.sandbox.docker.discovery import find_engine

_CALL_SECONDS = 120
"""Creating a container takes a tenth of a second, and far longer on a disk that is busy with a pull."""
_LIMITS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpu": "CpuCfsQuota"}


class EngineDown(UserError):
    """The engine did not answer, as opposed to answering no."""


@contextmanager
def explained(doing: str, fix: str = "run `orchestrator doctor`") -> Iterator[None]:
    import docker.errors
    import urllib3.exceptions

    try:
        yield
    except docker.errors.APIError as error:
        raise UserError(f"cannot {doing}: {error.explanation or error}; {fix}") from error
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise EngineDown(f"cannot {doing}: the container engine stopped answering; start it again") from error
    except docker.errors.DockerException as error:
        raise UserError(f"cannot {doing}: {error}; {fix}") from error


@dataclass(frozen=True)
class Engine:
    api: Any
    """The SDK's APIClient, most of whose methods have no types."""
    socket: Path
    info: dict[str, Any]
    is_podman: bool

    @classmethod
    def connect(cls) -> "Engine":
        """Blocks. Refuses an engine that cannot enforce the hardening."""
        import docker

        path = find_engine()
        with explained(f"use the engine at {path}"):
            api = docker.APIClient(f"unix://{path}", version="auto", timeout=_CALL_SECONDS)
            api.trust_env = False
            is_podman = any("Podman" in part["Name"] for part in api.version().get("Components") or ())
            info = api.info()
            if is_podman:
                controllers = api.get(f"{api.base_url}/v4.0.0/libpod/info").json()["host"]["cgroupControllers"]
                info |= {key: name in (controllers or ()) for name, key in _LIMITS.items()}
        engine = cls(api, path, info, is_podman)
        if problem := engine.shortcoming():
            api.close()
            raise UserError(f"{engine.description} {problem}, or on Linux use `--runtime bubblewrap`")
        return engine

    def shortcoming(self) -> str | None:
        ignored = [name for name, key in _LIMITS.items() if not self.info.get(key)]
        if self.info.get("CgroupDriver") == "none":
            ignored = list(_LIMITS)
        if self.info.get("OSType") != "linux":
            return "does not run Linux containers; switch it to them"
        if ignored:
            return (
                f"would ignore limits on {', '.join(ignored)}; enable those cgroup controllers"
                " (a rootless engine needs cgroup v2, and `Delegate=cpu memory pids` for user@.service)"
            )
        if not self.has("seccomp") or self.has("seccomp,profile=unconfined"):
            return "has no seccomp filter; remove `seccomp-profile` from its settings, or install a build with seccomp"
        if not (self.info.get("SwapLimit") or self.is_cgroup_v1 or (self.shares_kernel and no_swap())):
            return "cannot limit swap; boot with swapaccount=1, or turn swap off"
        return None

    def has(self, option: str) -> bool:
        return any(entry.startswith(f"name={option}") for entry in self.info.get("SecurityOptions") or ())

    def speaks(self, major: int, minor: int) -> bool:
        return tuple(map(int, self.api.api_version.split("."))) >= (major, minor)

    @property
    def is_cgroup_v1(self) -> bool:
        return str(self.info.get("CgroupVersion", "1")).lstrip("v") == "1"

    @property
    def shares_kernel(self) -> bool:
        """Whether a pipe made here is a pipe in a container. Not with a VM in between, or gVisor or Kata."""
        return (
            sys.platform == "linux"
            and self.info.get("KernelVersion") == os.uname().release
            and "Docker Desktop" not in self.info.get("OperatingSystem", "")
            and os.path.basename(self.info.get("DefaultRuntime") or "runc") in ("runc", "crun")
        )

    @property
    def description(self) -> str:
        kind = ("rootless " if self.has("rootless") else "") + ("Podman" if self.is_podman else "Docker")
        return f"{kind} {self.info.get('ServerVersion')} at {self.socket}"
