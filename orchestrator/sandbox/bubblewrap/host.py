"""The parts of the host that a sandbox sees: the system's programs and one toolchain, and none of anyone's settings."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.sandbox.runtime import Base

BIN = "/opt/toolchain/bin"
PATH = f"{BIN}:/usr/local/bin:/usr/bin:/bin"
PYTHON = f"{BIN}/python3"

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *(f"/home/linuxbrew/.linuxbrew/{name}" for name in ("Cellar", "lib", "opt")),
    *(f"/etc/{name}" for name in ("alternatives", "fonts", "ld.so.cache", "mime.types", "protocols", "services")),
    *(f"/etc/ssl/{name}" for name in ("certs", "cert.pem", "ca-bundle.pem", "openssl.cnf")),
    *(f"/etc/pki/{name}" for name in ("ca-trust/extracted", "tls/certs", "tls/cert.pem", "tls/openssl.cnf")),
    *("/etc/ca-certificates/extracted", "/etc/crypto-policies", "/etc/os-release", "/var/lib/ca-certificates"),
)
_NOT_PROGRAMS = ("/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var")
"""Settings (npm's global tokens among them), data and people's checkouts that live under /usr."""
_CHROMIUMS = (
    *("/usr/lib/chromium/chromium-headless-shell", "/usr/lib64/chromium-browser/headless_shell"),
    *("/usr/lib/chromium/chromium", "/usr/lib64/chromium-browser/chromium-browser", "/opt/google/chrome/chrome"),
)
"""The lightest first. What is on the PATH is a script that reads settings from /etc, or starts a snap."""
_NO_CHROMIUM = """the browser needs Chromium on this machine under bubblewrap. Start Docker or Podman, or install it:
  Debian: apt install chromium-headless-shell fonts-liberation fonts-noto-cjk fonts-noto-color-emoji
  Fedora: dnf install chromium-headless
  Arch: pacman -S chromium
  Ubuntu: Google Chrome's package, since a snap cannot run in a sandbox"""


@dataclass(frozen=True)
class Tools:
    base: Base
    paths: tuple[Path, ...]
    """Shown where they are on the host, because interpreters find their libraries by absolute path."""
    commands: dict[str, Path]


@cache
def python() -> Tools:
    """The daemon's own interpreter, without its virtual environment."""
    import uv

    executable, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix)
    if executable.is_relative_to(Path(sys.prefix).resolve()) and sys.prefix != sys.base_prefix:
        executable = (prefix / "bin" / f"python{sysconfig.get_python_version()}").resolve()
    folders = [Path(sysconfig.get_path(name)) for name in ("stdlib", "include")]
    paths = (executable, *folders, *_libraries(prefix, "libpython*"))
    paths = tuple(dict.fromkeys((*paths, *(path.resolve() for path in paths))))
    commands = {"python3": executable, "python": executable, "uv": Path(uv.find_uv_bin()).resolve()}
    return Tools(_base("python", platform.python_version(), executable), paths, commands)


@cache
def node() -> Tools:
    # The one on the PATH may be a version manager's shim, so it is asked where it really is.
    script = "JSON.stringify([process.execPath, process.versions.node])"
    try:
        said = subprocess.run(["node", "-p", script], capture_output=True, check=True, timeout=30, cwd="/").stdout
        path, version = json.loads(said)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise UserError("npx:// servers need Node.js under bubblewrap; install it, or start Docker") from error
    executable = Path(path).resolve()
    npm = Path(shutil.which("npm", path=f"{executable.parent}:{os.environ.get('PATH', '')}") or "npm").resolve()
    if npm.name != "npm-cli.js":
        raise UserError(f"npx:// servers need npm beside {executable} under bubblewrap; install it, or start Docker")
    prefix = executable.parent.parent
    paths = (executable, npm.parent.parent, prefix / "include" / "node", *_libraries(prefix, "libnode*"))
    commands = {"node": executable, "npm": npm, "npx": npm.with_name("npx-cli.js")}
    return Tools(_base("node", version, executable), paths, commands)


@cache
def browser() -> Tools:
    chromium = next((Path(path) for path in _CHROMIUMS if os.access(path, os.X_OK)), None)
    if chromium is None:
        raise UserError(_NO_CHROMIUM)
    tools = node()
    base = Base(f"host browser {chromium}, {tools.base.image.removeprefix('host ')}", tools.base.platform)
    paths = (*tools.paths, chromium.parent, Path("/var/cache/fontconfig"))
    return Tools(base, paths, tools.commands | {"chromium": chromium})


TOOLCHAINS = {"python": python, "node": node, "browser": browser}


def tools_for(base: Base) -> list[Tools]:
    """Python is always there: it takes the last step into the sandbox."""
    if not base.image.startswith("host "):
        raise no_images(base.image)
    return [TOOLCHAINS[name]() for name in dict.fromkeys(("python", base.image.split()[1]))]


def no_images(reference: str) -> UserError:
    return UserError(
        f"docker://{reference} needs a container engine, and the runtime is bubblewrap; start Docker or Podman and run"
        " `orchestrator up --runtime docker`, or use the server's uvx:// or npx:// package"
    )


def _libraries(prefix: Path, pattern: str) -> list[Path]:
    """A prefix may be ~/.local, so only conda's, which holds every library that its programs use, is shown whole."""
    if (prefix / "conda-meta").is_dir():
        return [prefix / "lib", prefix / "ssl"]
    return sorted((prefix / "lib").glob(pattern))


def _base(name: str, version: str, executable: Path) -> Base:
    place = hashlib.sha256(os.fsencode(executable)).hexdigest()[:8]
    system = "".join(platform.libc_ver())
    return Base(f"host {name} {version}", f"host-{platform.machine()}-{system}-{name}{version}-{place}")


def parent_of(target: str) -> list[str]:
    """Left to itself, bubblewrap makes a mount's missing parents with mode 0700, and under root they are root's."""
    return ["--dir", os.path.dirname(target)]


def arguments(toolchains: list[Tools], private: Path) -> tuple[list[str], list[str]]:
    """bubblewrap's arguments for the root, and the folders among them that are covered up. `private` is never shown."""
    found = ["--dir", BIN]
    shown: list[Path] = []
    for path in (*map(Path, _SYSTEM), *(path for tools in toolchains for path in tools.paths)):
        if path.exists() and not any(path.is_relative_to(other) for other in shown):
            is_alias = path.is_symlink() and path.parent == Path("/")
            found += parent_of(str(path))
            found += ["--symlink", os.readlink(path), str(path)] if is_alias else ["--ro-bind", str(path), str(path)]
            shown.append(path)
    for name, path in (command for tools in toolchains for command in tools.commands.items()):
        is_shown = any(path.is_relative_to(other) for other in shown)
        found += ["--symlink" if is_shown else "--ro-bind", str(path), f"{BIN}/{name}"]
    covered = [path for path in _NOT_PROGRAMS if os.path.isdir(path) and not os.path.islink(path)]
    covered = [path for path in covered if not any(p.is_relative_to(path) for t in toolchains for p in t.paths)]
    if any(private.is_relative_to(other) for other in shown):
        covered.append(str(private))
    return found, covered
