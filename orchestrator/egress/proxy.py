"""The HTTP proxy that a sandbox's proxy variables name. Unlike a plain connection, it can say why it refuses."""

import asyncio
from http import HTTPStatus

from orchestrator.config.network import parse_host
from orchestrator.egress.frames import MAX_PAYLOAD
from orchestrator.egress.http import HEAD_SECONDS, LINGER_SECONDS, ProxyRequest, reply
from orchestrator.egress.outbound import Outbound
from orchestrator.egress.ports import Ports
from orchestrator.egress.rules import Refused, canonical
from orchestrator.egress.tunnel import Streams


async def serve(outbound: Outbound, ports: Ports, near: Streams) -> None:
    reader, writer = near
    try:
        async with asyncio.timeout(HEAD_SECONDS):
            asked = ProxyRequest.parse(await reader.readuntil(b"\r\n\r\n"))
    except (ValueError, asyncio.LimitOverrunError):
        await _fail(near, HTTPStatus.BAD_REQUEST, "this proxy takes CONNECT HOST:PORT, or a request for an http URL")
        return
    parsed = parse_host(asked.host)  # A program that resolves names itself asks for the stand-in.
    host = ports.host(parsed) if parsed and not isinstance(parsed, str) else canonical(asked.host)
    try:
        link = await outbound.open("http", host, asked.port, forward=asked.request is not None)
    except Refused as refusal:
        await _fail(near, HTTPStatus.FORBIDDEN, str(refusal))
    except OSError as error:
        await _fail(near, HTTPStatus.BAD_GATEWAY, f"cannot reach {host}: {str(error) or 'timed out'}")
    else:
        if asked.request is None:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        head = asked.onward(link.forwarding.headers if link.forwarding else None) if asked.request else b""
        await outbound.carry(link, near, head)


async def _fail(near: Streams, status: HTTPStatus, text: str) -> None:
    reader, writer = near
    writer.write(reply(status, text))
    writer.write_eof()
    async with asyncio.timeout(LINGER_SECONDS):
        while await reader.read(MAX_PAYLOAD):
            pass
