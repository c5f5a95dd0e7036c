"""What the model is told about a held call."""

import os
import shlex

from orchestrator.approval import text
from orchestrator.approval.request import Request
from orchestrator.config.home import Home


def waiting(request: Request, home: Home, *, declined: bool) -> str:
    asked = request.asked
    return (
        f"Nothing was run: waiting for approval {request.id}; repeat the call, with the same arguments, once the "
        f"user has answered. Why it asks ({asked.risk}, rule {asked.rule}): {asked.reason.rstrip('.')}. "
        + ("The client declined or closed the form without an answer from the user. " if declined else "")
        + f"{how(request, home)} Do not answer it yourself, and do not try another way."
    )


def how(request: Request, home: Home) -> str:
    if "terminal" not in request.settings.channels:
        return f"The user is asked by {' or '.join(request.settings.channels)}."
    usual = home.root == Home.default().root and "ORCHESTRATOR_HOME" not in os.environ
    option = "" if usual else f" --home {shlex.quote(str(home.root))}"
    return f"The user can allow it with `orchestrator approve {request.id}{option}`."


def refusal(request: Request, journal_problem: str | None) -> str:
    """For a request that has ended, and whose call has not run."""
    asked, answered = request.asked, request.answer.result()
    words = f" Their reason: {answered.answer_reason}" if answered.answer_reason else ""
    match answered.answer:
        case "no":
            why = f"the user denied it (approval {asked.id}). Do not repeat it, and do not try another way.{words}"
        case "safer":
            why = f"the user chose the safer way (approval {asked.id}). Do this instead: {asked.safer}{words}"
        case "expired":
            waited = text.duration(request.settings.expire)
            why = f"nobody answered approval {asked.id} in {waited}, and no answer means no. Tell the user."
        case "withdrawn":
            why = f"approval {asked.id} was withdrawn, because {answered.answer_reason}. Repeat the call."
        case _:
            cause = journal_problem or "the files have changed since the user saw them"
            why = f"approval {asked.id} no longer holds, because {cause}. Repeat the call to ask again."
    return f"Nothing was run: {why}"


def still_running(request_id: str) -> str:
    return f"Approval {request_id} was given and the call is still running. Repeat the call for its result."


def stored(request_id: str) -> str:
    return f"[orchestrator] This is the stored result of approval {request_id}. The call was not run again."


def unknown(request_id: str) -> str:
    return (
        f"Outcome unknown: the call was sent under approval {request_id}, and its result was lost. It was not run "
        "again. Check whether it took effect before you repeat it."
    )
