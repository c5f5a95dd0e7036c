"""The outside content that a session has read lately. What is copied from it carries nothing of the user's."""

import os
from collections import deque
from typing import NamedTuple

MAX_PAGE = 1 << 19
MAX_KEPT = 1 << 21
MAX_PAGES = 500
"""In characters, about what fits in a model's context. A link from a page that is no longer kept asks."""


class _Page(NamedTuple):
    server: str
    url: str
    asked: str
    """The arguments that fetched it. A page that echoes them does not vouch for them."""
    text: str


class Seen:
    def __init__(self) -> None:
        self._pages: deque[_Page] = deque()
        self._size = 0

    def add(self, server: str, url: str, arguments: list[str], text: str) -> None:
        if len(asked := "\0".join(["", *arguments, ""])) > MAX_PAGE:
            return
        self._pages.appendleft(page := _Page(server, url, asked, text[:MAX_PAGE].replace("&amp;", "&")))
        self._size += len(asked) + len(page.text)
        while self._size > MAX_KEPT or len(self._pages) > MAX_PAGES:
            oldest = self._pages.pop()
            self._size -= len(oldest.asked) + len(oldest.text)

    @property
    def last_url(self) -> str:
        return next((page.url for page in self._pages if page.url), "")

    def has_text(self, text: str) -> bool:
        return any(text in page.text and text not in page.asked for page in self._pages)

    def was_sent(self, server: str, text: str) -> bool:
        """Whether the server has been given this very value before, and so learns nothing from it."""
        return any(page.server == server and not page.url and f"\0{text}\0" in page.asked for page in self._pages)

    def has_link(self, url: str) -> bool:
        """Whether the URL was fetched before, or a page links to it, absolutely or relatively."""
        return any(url == page.url or _links(page, url) for page in self._pages)


def _links(page: _Page, url: str) -> bool:
    forms = [url, url.removesuffix("/")]
    shared = os.path.commonprefix([page.url + "/", url])  # noqa: RUF071
    if shared.count("/") >= 3:  # The same scheme, host and port.
        rest = url[shared.rindex("/") + 1 :]
        forms += ["/" + url.split("/", 3)[3]]
        forms += [f"{before}{rest}" for before in ("(", '"', "'", "./", "url: ") if rest]
    return any(form in page.text and form not in page.asked for form in forms)
