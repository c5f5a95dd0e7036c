"""The part of a lock entry that says exactly which code a server runs.

A pin holds for every machine and platform, so it has no index address, credential or local path.
"""

from typing import Any

import msgspec

Requirements = dict[str, tuple[str, ...]]
"""`NAME==VERSION`, with any ` ; MARKER`, to the hashes of that version's files for every platform."""


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    source: str
    """The manifest's source when this was resolved. Of a path, only the last part."""
    install: dict[str, tuple[str, ...]] = {}
    """The manifest's install settings when this was resolved."""
    version: str | None = None
    """The version of the package that the source names."""
    content: str | None = None
    """For file://: the digest of the script or folder."""
    image: str | None = None
    """For docker://: the reference that names exactly this content."""
    python: str | None = None
    """The oldest Python that `requirements` is complete for."""
    requirements: Requirements = {}
    build_requirements: dict[str, Requirements] = {}
    """What builds each `NAME==VERSION` that has no wheel, and `.`, the folder itself."""
    node_modules: dict[str, dict[str, Any]] = {}
    """The `packages` of an npm lock file."""
