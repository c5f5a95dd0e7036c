"""What one task's results bring out of its sandboxes: files, which become artifacts, and links, which stay its own.

A server hands over files in `_meta["orchestrator/files"]`, each as `{"path": ..., "data": BASE64}`.
"""

import asyncio
import base64
import hashlib
import mimetypes
import secrets
import time
from collections import deque

import msgspec
import re2

from orchestrator.audit.task_records import ArtifactKept
from orchestrator.config.values import show_size
from orchestrator.gateway.ephemeral import artifacts
from orchestrator.gateway.ephemeral.artifacts import Artifacts
from orchestrator.gateway.recorder import Recorder
from orchestrator.protocol import eras
from orchestrator.protocol.messages import Json, encode

FILES = "orchestrator/files"
LINK = "task://"
MAX_FILES = 64
"""Of one result."""
MAX_MENTIONS = 8
"""Of one path in one text. Without a bound, replacing a short path could multiply a result's size."""
MAX_LINKS = 10_000
MAX_LISTED = 200
MAX_PATH = 4096

_LINK = re2.compile(LINK + "[0-9a-f]{12}/[0-9a-f]{16}/")


def is_link(uri: str) -> bool:
    return uri.isascii() and _LINK.match(uri) is not None


class NotKept(Exception):
    pass


class Yields:
    def __init__(self, task_id: str, identity: str, store: Artifacts, recorder: Recorder) -> None:
        self._task_id, self._identity, self._store, self._recorder = task_id, identity, store, recorder
        self.files = self.bytes = 0
        self.listed: deque[Json] = deque(maxlen=MAX_LISTED)
        """The latest artifacts, as resources."""
        self.links: dict[str, tuple[str, str]] = {}
        """The server, and its own URI, for each link that a result has given."""

    async def take(self, server: str, call_id: str, result: Json) -> None:
        """Changes the result in place."""
        meta = result.get("_meta")
        files = eras.objects(meta.pop(FILES, None))[:MAX_FILES] if type(meta) is dict else []
        if files and not meta:
            del result["_meta"]
        if type(content := result.get("content")) is not list:
            return
        blocks = eras.objects(content)
        for block in blocks:
            if block.get("type") == "resource_link" and type(block.get("uri")) is str and len(block["uri"]) <= MAX_PATH:
                block["uri"] = self._link(server, block["uri"])
        named = [(path, file.get("data")) for file in files if type(path := file.get("path")) is str]
        texts = [block for block in blocks if type(block.get("text")) is str][:MAX_FILES]
        # The longest first, since one path may be the start of another.
        for path, data in sorted(named, key=lambda pair: -len(pair[0])):
            block = await self._block(server, call_id, path, data)
            content.append(block)
            for text in texts if path.startswith("/") and len(path) <= MAX_PATH else ():
                text["text"] = text["text"].replace(path, block.get("uri", "not kept"), MAX_MENTIONS)
        for image in [block for block in blocks if block.get("type") == "image"][:MAX_FILES]:
            if all(image.get("data") != data for _, data in named):
                name = "image" + (mimetypes.guess_extension(str(image.get("mimeType"))[:100]) or "")
                content.append(await self._block(server, call_id, name, image.get("data")))

    def _link(self, server: str, uri: str) -> str:
        """`resources/read` takes no handle, so the link itself says whose sandbox it leads to."""
        link = f"{LINK}{self._task_id}/{secrets.token_hex(8)}/{artifacts.safe_name(uri)}"
        self.links[link] = server, uri
        if len(self.links) > MAX_LINKS:
            del self.links[next(iter(self.links))]
        return link

    async def _block(self, server: str, call_id: str, path: str, encoded: object) -> Json:
        name = artifacts.safe_name(self._recorder.redactor.log_text(path[-MAX_PATH:]))
        try:
            resource = await self._keep(server, call_id, name, self._decoded(encoded))
        except (NotKept, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            return {"type": "text", "text": f"[orchestrator] The file {name} was not kept: {why}."}
        self.listed.append(resource)
        return {"type": "resource_link", **resource}

    def _decoded(self, encoded: object) -> bytes:
        if type(encoded) is not str or len(encoded) > artifacts.MAX_FILE * 4 // 3 + 4:
            raise NotKept(f"it is too large; the limit is {show_size(artifacts.MAX_FILE)}")
        try:
            data = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise NotKept("the server sent it damaged") from None
        try:
            return msgspec.json.decode(self._recorder.redactor.scrub(encode(data.decode())), type=str).encode()
        except UnicodeDecodeError:
            return data

    async def _keep(self, server: str, call_id: str, name: str, data: bytes) -> Json:
        if self.files >= artifacts.MAX_TASK_FILES or self.bytes + len(data) > artifacts.MAX_TASK_BYTES:
            most = f"{artifacts.MAX_TASK_FILES} files and {show_size(artifacts.MAX_TASK_BYTES)}"
            raise NotKept(f"a task keeps at most {most}; start another")
        self.files, self.bytes = self.files + 1, self.bytes + len(data)
        uri, kind = f"{artifacts.SCHEME}{self._task_id}/{server}/{self.files}-{name}", artifacts.mime_type(name)
        file = await asyncio.to_thread(self._store.write, self._identity, uri, data)
        digest = hashlib.sha256(data).hexdigest()
        self._recorder.append_eventually(
            ArtifactKept(time.time(), self._task_id, call_id, uri, file, kind, len(data), digest)
        )
        return {"uri": uri, "name": name, "mimeType": kind, "size": len(data)}
