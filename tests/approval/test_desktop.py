"""Real dialogs on a private X server."""

import asyncio
import os
import shutil
import subprocess

import pytest

from tests.approval.rig import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def display():
    if not all(map(shutil.which, ("Xvfb", "xdotool", "zenity", "kdialog"))):
        pytest.skip("needs Xvfb, xdotool, zenity and kdialog")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", "-screen", "0", "1600x1000x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture(params=["zenity", "kdialog"])
def program(request, rig, display, monkeypatch):
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.setenv("XDG_CURRENT_DESKTOP", "KDE" if request.param == "kdialog" else "GNOME")
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
    return request.param


async def xdotool(*arguments):
    process = await asyncio.create_subprocess_exec("xdotool", *map(str, arguments), stdout=-1, stderr=-3)
    async with asyncio.timeout(30):
        return (await process.communicate())[0].decode().strip()


async def focus(title):
    window = (await xdotool("search", "--sync", "--onlyvisible", "--name", f"{title}$")).split()[-1]
    await xdotool("windowfocus", "--sync", window, "sleep", 0.3)
    return window


async def press(program, window, index):
    """Of the answers No, once, session, always and safer."""
    if program == "kdialog":
        await xdotool("key", "Home", *["Down"] * index, "Return")
    else:
        size = dict(line.split("=") for line in (await xdotool("getwindowgeometry", "--shell", window)).split())
        x, y = int(size["WIDTH"]) * (2 * index + 3) // 12, int(size["HEIGHT"]) - 24
        await xdotool("mousemove", "--window", window, x, y, "click", 1)


async def test_a_dialog_approves_and_the_next_refuses_with_a_reason(rig, program):
    first = await rig.raised()
    second = await rig.raised("write_file", {"path": "other", "content": "<b>\\n"})
    await press(program, await focus(first.id), 1)
    answered = await asyncio.wait_for(first.answer, 30)
    assert (answered.answer, answered.channel) == ("once", "desktop")
    assert (await rig.call()).ran
    await press(program, await focus(second.id), 0)
    await focus(f"{second.id}: reason")
    await xdotool("type", "not now")
    await xdotool("key", "Return")
    answered = await asyncio.wait_for(second.answer, 30)
    assert (answered.answer, answered.answer_reason) == ("no", "not now")


async def test_typing_into_a_dialog_approves_nothing_and_another_answer_closes_it(rig, program):
    request = await rig.raised()
    await focus(request.id)
    await xdotool("type", "all")
    await xdotool("key", "Return", "sleep", 0.5)
    assert not request.answer.done()
    rig.answer(request, "no")
    await eventually(lambda: not request.reaching)
    assert not await xdotool("search", "--onlyvisible", "--name", request.id)


async def test_a_display_that_is_gone_is_reported_and_answers_nothing(rig, program, monkeypatch):
    monkeypatch.setenv("DISPLAY", os.devnull)
    request = await rig.raised()
    (notice,) = await eventually(lambda: rig.recorder.notices)
    assert f"could not be asked by desktop: {program} failed" in notice
    assert not request.answer.done()
