"""The operating system's keyring. It may be locked and wait for a person, so nothing here waits long for it."""

import logging
import os
import sys
import threading
import time
from typing import Any

import msgspec

READ_TIME = 3.0
"""Seconds. An unlocked keyring answers in well under one, and the daemon stands still meanwhile."""
RETRY_TIME = 60.0
"""Seconds before a refusal is tried again, so that a dismissed prompt does not return with each reload."""
_SERVICE = "mcp-sandbox-orchestrator"
_BUS = "DBUS_SESSION_BUS_ADDRESS"


class Item(msgspec.Struct, frozen=True):
    key: str
    """New for each value, so a value that was read once never has to be read again."""
    bus: str | None = None
    """Clients start the daemon without the desktop's variables."""


_values: dict[Item, str] = {}
_attempts: dict[Item, tuple[threading.Thread, float]] = {}


def is_at_hand() -> bool:
    """Whether there is a desktop whose keyring a person can unlock."""
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return _BUS in os.environ and bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def store(name: str, value: str) -> Item | None:
    """None if the keyring will not take it."""
    item = Item(f"{name} {os.urandom(8).hex()}", os.environ.get(_BUS))
    try:
        _backend(item).set_password(_SERVICE, item.key, value)
    except Exception:  # Each backend has errors of its own.
        return None
    _values[item] = value
    return item


def delete(item: Item) -> None:
    try:
        _backend(item).delete_password(_SERVICE, item.key)
    except Exception as error:
        logging.getLogger("orchestrator").warning("%r is left in the keyring: %s", item.key, error)


def values(items: dict[str, Item]) -> dict[str, str]:
    """Those that can be had in time. One that comes later is there for the next call."""
    if wanted := [item for item in items.values() if item not in _values and _is_due(item)]:
        thread = threading.Thread(target=_fetch, args=(wanted,), daemon=True)
        _attempts.update(dict.fromkeys(wanted, (thread, time.monotonic())))
        thread.start()
        thread.join(READ_TIME)
    return {name: _values[item] for name, item in items.items() if item in _values}


def _is_due(item: Item) -> bool:
    thread, began = _attempts.get(item, (None, 0))
    return thread is None or (not thread.is_alive() and time.monotonic() - began > RETRY_TIME)


def _fetch(items: list[Item]) -> None:
    try:
        for item in items:
            if (value := _backend(item).get_password(_SERVICE, item.key)) is not None:
                _values[item] = value
    except Exception as error:
        logging.getLogger("orchestrator").warning("The keyring cannot be read; unlock it, then run `up`: %s", error)


def _backend(item: Item) -> Any:
    """Named outright, since the library's own choice may be a plugin that writes a plain file."""
    import keyring.core

    if item.bus:
        os.environ.setdefault(_BUS, item.bus)
    return keyring.core.load_keyring(
        f"keyring.backends.{'macOS' if sys.platform == 'darwin' else 'SecretService'}.Keyring"
    )
