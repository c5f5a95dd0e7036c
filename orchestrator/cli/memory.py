"""`memory`, and memory's part of `review` and `doctor`."""

import os
import sys
from argparse import Namespace
from typing import Any

from orchestrator.cli.output import one_line, print_json
from orchestrator.cli.shared import agrees, ask_anyway, chosen_workspace, say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

Row = dict[str, Any]
MAX_SHOWN_ACTS = 5
_GATE = {"deny": "denies calls that", "ask": "asks before calls that"}


def memory(home: Home, options: Namespace) -> None:
    action = options.action
    if bool(options.words) != (action in ("add", "search", "forget")):
        wants = {"add": "the text to remember", "search": "a query", "forget": "an id from `memory list`"}
        raise UserError(f"`memory {action}` takes {wants.get(action, 'no text')}.")
    if options.limit is not None and options.limit < 1:
        raise UserError("--limit must be at least 1.")
    options.words = [word.encode(errors="replace").decode() for word in options.words]
    {"add": _add, "list": _list, "search": _search, "forget": _forget, "export": _export}[action](home, options)


def review_memories(home: Home, options: Namespace) -> list[Row]:
    """Show what waits, unless JSON is wanted, and accept what the person agrees to. Returns what waited."""
    workspace = workspace_of(options)
    changes = _waiting(home, workspace)
    may_ask, digests = sys.stdin.isatty() and not options.json, []
    for change in changes:
        if not options.json:
            _show_change(change)
        if options.accept or (may_ask and agrees("Accept it? [y/N] ")):
            digests.append(change["digest"])
    if digests:
        say(f"memory: accepted {ask_anyway(home, 'memory_accept', {'workspace': workspace, 'digests': digests})}")
    elif changes and not may_ask:
        say("To accept these memories, run `orchestrator review --accept`.")
    return changes


def doctor_check(home: Home) -> str:
    from orchestrator.memory import model

    return model.status()


def workspace_of(options: Namespace) -> str | None:
    found, _ = chosen_workspace(Namespace(workspace=getattr(options, "workspace", None)))
    return str(found) if found else None


def _add(home: Home, options: Namespace) -> None:
    given = {"text": " ".join(options.words), "stance": options.stance, "applies": options.applies, "tags": options.tag}
    workspace = None if options.everywhere else workspace_of(options)
    added = ask_anyway(home, "memory_add", given | {"workspace": workspace, "personal": options.personal})
    if options.json:
        return print_json(added)
    _show(added)
    for old in added["supersedes"]:
        print(one_line(f"  replaces {old['id']}: {old['content']}"))
    if added["stance"] != "follow" and not added["gate"]:
        say("Agents are told this, but it names nothing for the gate to stop. For that, use --applies 'ACTION TARGET'.")
    return None


def _list(home: Home, options: Namespace) -> None:
    workspace = None if options.everywhere else workspace_of(options)
    given = {"workspace": workspace, "tags": options.tag, "history": options.all, "limit": options.limit}
    _show_all(ask_anyway(home, "memory_list", given), options, "Nothing has been learnt here yet.")
    _point_to_review(home, workspace)


def _search(home: Home, options: Namespace) -> None:
    workspace = workspace_of(options)
    given = {"text": " ".join(options.words), "workspace": workspace, "tags": options.tag, "limit": options.limit or 5}
    _show_all(ask_anyway(home, "memory_search", given), options, "No relevant memories.")
    _point_to_review(home, workspace)


def _forget(home: Home, options: Namespace) -> None:
    rows = ask_anyway(home, "memory_forget", {"ids": options.words})
    if options.json:
        return print_json(rows)
    for row in rows:
        print(one_line(f"Forgot {row['id']}: {row['content']}"))
    print("The text is still in the journal's files, in logged calls that quoted it, and in any exported file.")
    return None


def _export(home: Home, options: Namespace) -> None:
    if not (workspace := workspace_of(options)):
        raise UserError("This folder is not a workspace. Run this in a project, or pass --workspace.")
    done = ask_anyway(home, "memory_export", {"workspace": workspace})
    for problem in done["problems"]:
        say(f"warning: {problem}")
    if options.json:
        print_json(done)
    else:
        print(one_line(f"{done['folder']}: {done['memories']} memories, of which {len(done['written'])} written now."))


def _waiting(home: Home, workspace: str | None) -> list[Row]:
    found = ask_anyway(home, "memory_changes", {"workspace": workspace})
    for problem in found["problems"]:
        say(f"warning: {problem}")
    return list(found["changes"])


def _point_to_review(home: Home, workspace: str | None) -> None:
    if workspace and os.path.lexists(f"{workspace}/.agent_memory") and (waiting := _waiting(home, workspace)):
        say(f"Memories that wait for `orchestrator review`: {len(waiting)}.")


def _show_all(rows: list[Row], options: Namespace, nothing: str) -> None:
    if options.json:
        return print_json(rows)
    for row in rows:
        _show(row)
    return None if rows else say(nothing)


def _show(row: Row, most: int | None = MAX_SHOWN_ACTS) -> None:
    print(one_line(f"{row['id']} [{row['stance']} {row['strength']:+.2f}] {row['content']}".strip()))
    state = {"active": "", "held": "held for `review`"}.get(row["state"], row["state"])
    facts = [
        row["why"],
        row["calls"] and f"call {row['calls'][-1]}",
        row["tags"] and f"tags {', '.join(row['tags'])}",
        row["workspace"] == "*" and "in every workspace",
        f"{state} by {row['superseded_by']}" if row["superseded_by"] else state,
    ]
    print(one_line(f"  {'; '.join(filter(None, facts))}"))
    if row["gate"]:
        texts = [act["text"] for act in row["applies"]]
        more = f", and {len(texts) - most} more" if most and len(texts) > most else ""
        print(one_line(f"  the gate {_GATE[row['gate']]} {', or '.join(texts[:most])}{more}"))


def _show_change(change: Row) -> None:
    if change["kind"] == "held":
        print(one_line(f"memory: from a session that had read outside content, in {change['memory']['workspace']}"))
    else:
        print(one_line(f"memory: .agent_memory/{change['file']} is {change['kind']}"))
    if change["before"]:
        print(one_line(f"was: [{change['before']['stance']}] {change['before']['content']}"))
    pending = change["kind"] in ("new", "changed")
    _show(change["memory"] | ({"why": "not accepted yet"} if pending else {}), None)
    print()
