"""MCP clients that come through the control socket."""

import asyncio
import os
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.control.api.request import Request, method
from orchestrator.gateway.session import Session
from orchestrator.gateway.stdio import StdioClient
from orchestrator.gateway.stream import Stream
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError


@method
async def call_tool(request: Request, name: str, arguments: str, workspace: str | None, profile: str | None) -> str:
    """The response, as JSON text so that numbers keep their digits."""
    try:
        parsed = messages.decode(arguments.encode(errors="surrogateescape"))
    except RpcError as error:
        raise UserError(f"The arguments are {error}. Write one JSON object, in single quotes.") from None
    if type(parsed) is not dict:
        raise UserError("""The arguments should be one JSON object, such as '{"path": "README.md"}'.""")
    gateway, reply = request.daemon.gateway, Stream()
    session = await _session(request, Session(Path(workspace) if workspace else None, profile=profile))
    connection = gateway.connect(session, lambda _: None, workspace_is_given=True)
    connection.restore({"version": eras.LEGACY[-1], "client": "cli", "log_level": None})
    try:
        gateway.handle(connection, messages.request(1, "tools/call", {"name": name, "arguments": parsed}), reply)
        while not reply.finished:
            await reply.wait()
    finally:
        gateway.disconnect(connection)
    return (reply.answer or b"{}").decode()


@method
async def attach(
    request: Request,
    session: str,
    workspace: str | None,
    given: bool,
    profile: str | None,
    search: bool,
    read_only: bool,
    saved: Json,
) -> None:
    """Serve the MCP client on the two descriptors until it has finished. Notes hold what a later daemon would need."""
    own = Session(Path(workspace) if workspace else None, session_id=session, profile=profile, search=search)
    request.daemon.gateway.gate.open_session(own, read_only=read_only)
    client = StdioClient(request.daemon.gateway, await _session(request, own), workspace_is_given=given)
    client.connection.on_change = lambda: request.note(client.connection.saved())
    try:
        stdin, stdout = map(os.dup, request.descriptors)
        await client.open(stdin, stdout, saved, request.daemon.home.state / "unanswered" / own.id)
        await client.done
    finally:
        client.close()


async def _session(request: Request, session: Session) -> Session:
    """Refuses a profile that does not exist, before the client is served."""
    if session.profile and session.profile not in request.fleet.config.profiles:
        await asyncio.shield(request.fleet.reload())
        request.fleet.config.profile(session.profile)
    return session
