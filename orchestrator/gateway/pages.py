"""Results past a profile's `max_result`: the first page goes to the model, and the rest waits to be read."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.protocol import eras
from orchestrator.protocol.messages import Json, encode, text_result

MAX_KEPT = 128
MAX_KEPT_BYTES = 1 << 30
"""Past either limit the oldest result goes."""
MIN_PAGE = 256


@dataclass
class _Kept:
    session: str
    file: IO[bytes]
    """Has no name, so it goes with the daemon."""
    starts: list[int]
    """Where each page starts, and last where the text ends."""


class Pages:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[str, _Kept] = {}

    def cut(self, session: str, result: Json, page_size: int) -> Json:
        """A tool's or a resource's result in pages. It must already be free of secrets."""
        text = _as_text(result)
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        file.write(text)
        file.flush()
        name = os.urandom(8).hex()
        self._kept[name] = _Kept(session, file, _page_starts(text, max(page_size, MIN_PAGE)))
        while len(self._kept) > MAX_KEPT or sum(kept.starts[-1] for kept in self._kept.values()) > MAX_KEPT_BYTES:
            self._kept.pop(next(iter(self._kept))).file.close()
        first = self.read(session, name, 1)
        if contents := eras.objects(result.get("contents")):
            shown = "\n".join(block["text"] for block in first["content"])
            return {"contents": [{"uri": contents[0].get("uri"), "mimeType": "text/plain", "text": shown}]}
        return first | {"isError": result.get("isError") is True}

    def read(self, session: str, name: str, page: int) -> Json:
        kept = self._kept.get(name)
        if kept is None or kept.session != session:
            return text_result("No such result is kept. Make the call again, asking for less.", error=True)
        pages = len(kept.starts) - 1
        if page > pages:
            return text_result(f"That result has {pages} pages.", error=True)
        start, end = kept.starts[page - 1], kept.starts[page]
        more = f'Read on with orchestrator__read_result {{"result": "{name}", "page": {page + 1}}}.'
        notice = (
            f"[The orchestrator cut this result: this is page {page} of {pages}, "
            f"bytes {start:,} to {end:,} of {kept.starts[-1]:,}. {more if page < pages else 'It ends here.'}]"
        )
        text = os.pread(kept.file.fileno(), end - start, start).decode()
        return {
            "content": [{"type": "text", "text": notice}, {"type": "text", "text": text}],
            "_meta": {"orchestrator/cut": {"result": name, "page": page, "pages": pages}},
        }

    def forget(self, session: str) -> None:
        for name in [name for name, kept in self._kept.items() if kept.session == session]:
            self._kept.pop(name).file.close()


def _as_text(result: Json) -> bytes:
    """Text blocks as they are, and everything else as JSON, so that nothing is lost."""
    blocks = eras.objects(result.get("content") or result.get("contents"))
    parts = [block["text"].encode() if type(block.get("text")) is str else encode(block) for block in blocks]
    structured = result.get("structuredContent")
    repeats_the_text = type(structured) is dict and [*structured.values()] == [block.get("text") for block in blocks]
    return b"\n".join(parts + ([] if structured is None or repeats_the_text else [encode(structured)]))


def _page_starts(text: bytes, size: int) -> list[int]:
    starts = [0]
    while starts[-1] + size < len(text):
        start = starts[-1] + size
        while text[start] & 0xC0 == 0x80:  # Inside a character.
            start -= 1
        starts.append(start)
    return [*starts, len(text)]
