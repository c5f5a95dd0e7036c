"""A native dialog: zenity or kdialog on Linux, osascript on macOS. Return and Escape never say yes."""

import asyncio
import contextlib
import html
import os
import shutil
import sys
from collections.abc import Callable
from subprocess import DEVNULL, PIPE

from orchestrator.approval import text
from orchestrator.approval.request import LABELS, Request
from orchestrator.audit.approval_records import Choice

MAX_LINES, MAX_WIDTH = 30, 160
"""For the dialogs that cannot scroll."""

_WHY = "Why not? The model is told."
_CHOOSE = """on run argv
activate
set picked to choose from list (items 3 thru -1 of argv) with title (item 1 of argv) with prompt (item 2 of argv)
if picked is not false then return item 1 of picked
end run"""
_ENTER = """on run argv
activate
text returned of (display dialog (item 2 of argv) with title (item 1 of argv) default answer "")
end run"""


class Desktop:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    @staticmethod
    def program() -> str | None:
        if sys.platform == "darwin":
            names = [] if "SSH_CONNECTION" in os.environ else ["osascript"]
        elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
            names = (
                ["kdialog", "zenity"] if "KDE" in os.environ.get("XDG_CURRENT_DESKTOP", "") else ["zenity", "kdialog"]
            )
        else:
            names = []
        return next(filter(shutil.which, names), None)

    async def ask(self, program: str, request: Request, answer: Callable[[Choice, str], object]) -> None:
        """One dialog at a time. Closing it answers nothing."""
        title = f"orchestrator: approval {request.id}"
        async with self._turn:
            choice = await _choose(program, title, request)
            if choice is not None:
                answer(choice, await _reason(program, title) if choice == "no" else "")


async def _choose(program: str, title: str, request: Request) -> Choice | None:
    labels = {LABELS[choice]: choice for choice in sorted(request.choices, key=lambda choice: choice != "no")}
    if program == "zenity":
        buttons = [f"--extra-button={label}" for label, choice in labels.items() if choice != "no"]
        options = ["--text-info", f"--title={title}", "--width=900", "--height=600", "--font=monospace"]
        code, said = await _run(
            ["zenity", *options, "--ok-label=No", "--cancel-label=Later", *buttons], request.shown.encode()
        )
        return "no" if code == 0 else labels.get(said)
    # A list jumps to the item that starts with a typed letter, and the person may be typing when it opens.
    labels = {f"\u2022 {label}": choice for label, choice in labels.items()}
    if program == "kdialog":  # It reads both markup and backslash escapes.
        markup = html.escape(_short(request)).replace("\\", "&#92;")
        items = [word for label, choice in labels.items() for word in (choice, label)]
        _, said = await _run(
            ["kdialog", "--title", title, "--menu", f"<qt><pre align=left>{markup}</pre></qt>", *items]
        )
        return next((choice for choice in request.choices if choice == said), None)
    _, said = await _run(["osascript", "-e", _CHOOSE, title, _short(request), *labels])
    return labels.get(said)


async def _reason(program: str, title: str) -> str:
    commands = {
        "zenity": ["zenity", "--entry", f"--title={title}: reason", f"--text={_WHY}"],
        "kdialog": ["kdialog", "--title", f"{title}: reason", "--inputbox", _WHY],
        "osascript": ["osascript", "-e", _ENTER, title, _WHY],
    }
    return (await _run(commands[program]))[1]


def _short(request: Request) -> str:
    lines = [line[at : at + MAX_WIDTH] for line in request.shown.split("\n") for at in range(0, len(line), MAX_WIDTH)]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"[The rest is NOT SHOWN. See: orchestrator approvals {request.id}]"]
    return "\n".join(lines)


async def _run(command: list[str], given: bytes = b"") -> tuple[int | None, str]:
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE if given else DEVNULL, stdout=PIPE, stderr=PIPE)
    try:
        output, errors = await process.communicate(given or None)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode not in (0, 1) or (process.returncode and b"open display" in errors):
        raise OSError(f"{command[0]} failed: {text.cut(errors.decode(errors='replace').strip(), 200)}")
    return process.returncode, output.decode(errors="replace").strip()
