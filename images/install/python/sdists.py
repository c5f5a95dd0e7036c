"""Source distributions, without running them.

uv would build one to learn its dependencies, so it is never shown any. It is shown a stand-in instead: a wheel that
holds only the metadata that can be read from the archive.
"""

import hashlib
import re
import shutil
import tarfile
import tomllib
import urllib.error
import urllib.request
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from job import BUILD, SCRATCH, Failure, canonical

STAND_INS = SCRATCH / "stand-ins"
_METADATA = re.compile(r"(?:\./)?[^/]+/(PKG-INFO|pyproject\.toml|(?:src/|lib/)?[^/]+\.egg-info/requires\.txt)")
_FILE = re.compile(r"([\w.-]+?)-(\d[\w.!+]*)(?:-[\w.-]+\.(whl)|\.tar\.gz|\.zip)")
_MAX_METADATA = 4 << 20
_MAX_PAGE = 64 << 20


@dataclass
class Sdist:
    name: str
    version: str
    filename: str
    url: str
    requires_python: str = ""
    has_wheels: bool = False
    yanked: bool = False
    digest: str = ""
    """Set once it is downloaded."""

    @property
    def path(self) -> Path:
        return BUILD / self.filename

    def stand_in(self) -> None:
        requires = self._dependencies() if self.digest else []
        extras = {extra for each in requires for extra in re.findall(r"extra *== *[\"']([\w.-]+)", each)}
        fields = [("Metadata-Version", "2.1"), ("Name", self.name), ("Version", self.version)]
        fields += [("Requires-Python", self.requires_python)] * bool(self.requires_python)
        fields += [("Provides-Extra", each) for each in extras] + [("Requires-Dist", each) for each in requires]
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        with zipfile.ZipFile(STAND_INS / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "".join(f"{k}: {' '.join(v.split())}\n" for k, v in fields))

    def build_requirements(self) -> list[str]:
        project = tomllib.loads(self._texts().get("pyproject.toml", ""))
        return list(project.get("build-system", {}).get("requires", ["setuptools", "wheel"]))

    def _dependencies(self) -> list[str]:
        texts = self._texts()

        class Archived(Distribution):
            def read_text(self, filename: str) -> str | None:
                return texts.get(filename)

            def locate_file(self, path: Any) -> Any:
                raise NotImplementedError

        declared = tomllib.loads(texts.get("pyproject.toml", "")).get("project", {}).get("dependencies", [])
        return ("PKG-INFO" in texts and Archived().requires) or list(declared)

    def _texts(self) -> dict[str, str]:
        return {name.rpartition("/")[2]: data.decode(errors="replace") for name, data in self._members()}

    def _members(self) -> Iterator[tuple[str, bytes]]:
        if self.filename.endswith(".zip"):
            with zipfile.ZipFile(self.path) as zipped:
                for name in filter(_METADATA.fullmatch, zipped.namelist()):
                    yield name, zipped.open(name).read(_MAX_METADATA)
            return
        with tarfile.open(self.path) as tar:
            for member in tar:
                if member.isfile() and _METADATA.fullmatch(member.name) and (file := tar.extractfile(member)):
                    yield member.name, file.read(_MAX_METADATA)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))


def version_key(version: str) -> tuple[str, ...]:
    """Equal for the spellings of a version that differ in case, separators or leading zeros."""
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[a-z]+", version.lower()))


class Catalogue:
    """The source distributions on the user's indexes."""

    def __init__(self, indexes: list[dict[str, Any]], folders: list[str]) -> None:
        self._indexes = indexes
        self._folders = folders
        self._known: dict[str, dict[tuple[str, ...], Sdist]] = {}

    def of(self, name: str) -> dict[tuple[str, ...], Sdist]:
        if name not in self._known:
            found, built = {}, set()
            for url, attributes in self._files(name):
                filename = unquote(urlsplit(url).path.rpartition("/")[2])
                if not (parts := _FILE.fullmatch(filename)) or canonical(parts[1]) != name:
                    continue
                if parts[3]:
                    built.add(version_key(parts[2]))
                    continue
                python, yanked = attributes.get("data-requires-python") or "", "data-yanked" in attributes
                found[version_key(parts[2])] = Sdist(name, parts[2], filename, url, python, yanked=yanked)
            for key in built & found.keys():
                found[key].has_wheels = True
            self._known[name] = found
        return self._known[name]

    def download(self, sdist: Sdist, allowed: list[str] | None = None) -> None:
        if not sdist.digest:
            with self._open(sdist.url) as response, open(sdist.path, "wb") as file:
                shutil.copyfileobj(response, file)
            with open(sdist.path, "rb") as stored:
                sdist.digest = "sha256:" + hashlib.file_digest(stored, "sha256").hexdigest()
        listed = urlsplit(sdist.url).fragment.replace("=", ":")
        if (listed.startswith("sha256:") and listed != sdist.digest) or (allowed and sdist.digest not in allowed):
            raise Failure("tool", detail=f"Hash mismatch for {sdist.filename}: it is now {sdist.digest}")

    def _files(self, name: str) -> Iterator[tuple[str, dict[str, str | None]]]:
        """As in uv, only the first index that has the name counts."""
        yield from ((path.as_uri(), {}) for folder in self._folders for path in Path(folder).iterdir())
        seen = False
        for index in self._indexes:
            if index["flat"] or not seen:
                links = self._page(index["url"] if index["flat"] else f"{index['url']}{name}/")
                seen = seen or (bool(links) and not index["flat"])
                yield from links

    def _page(self, url: str) -> list[tuple[str, dict[str, str | None]]]:
        links = _Links()
        try:
            with self._open(url) as response:
                links.feed(response.read(_MAX_PAGE).decode(errors="replace"))
        except urllib.error.HTTPError as error:
            if error.code >= 500:
                raise
            return []
        found = [(urljoin(response.url, link.get("href") or ""), link) for link in links.found]
        return [(target, link) for target, link in found if target.startswith(("http://", "https://"))]

    def _open(self, url: str) -> Any:
        request = urllib.request.Request(url, headers={"Accept": "text/html, */*;q=0.1"})
        same = [index for index in self._indexes if urlsplit(index["url"])[:2] == urlsplit(url)[:2]]
        for index in sorted(same, key=lambda each: url.startswith(each["url"])):
            if index["authorization"]:
                request.add_unredirected_header("Authorization", index["authorization"])
        return urllib.request.urlopen(request, timeout=120)
