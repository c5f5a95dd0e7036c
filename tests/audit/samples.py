"""Records for tests."""

import time

import msgspec

from orchestrator.audit.records import CallEnded, CallStarted, EgressEvent


def started(id_, arguments=b'{"path":"a.txt"}', workspace="/work"):
    request = ("files", "tools/call", "read", msgspec.Raw(arguments), msgspec.Raw(b"{}"))
    return CallStarted(
        time.time(), id_, "me", "s1", "client", "dev", workspace, *request, "L1", "allow", "L1", "a read"
    )


def ended(id_, preview="done"):
    return CallEnded(time.time(), id_, "ok", 1.5, preview, len(preview), 3, "box")


def egress(id_):
    return EgressEvent(time.time(), id_, "fetch", "box", None, "tcp", "example.test", 443, "allow", "listed")


def add_calls(journal, ids):
    for id_ in ids:
        journal.append(started(str(id_)))
        journal.append(ended(str(id_)))
