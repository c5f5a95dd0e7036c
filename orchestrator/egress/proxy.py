"""The HTTP proxy that a sandbox's proxy variables name. Unlike a plain connection, it can say why it refuses."""

import asyncio
from http import HTTPStatus

from orchestrator.egress.http import ProxyRequest, reply
from orchestrator.egress.outbound import Outbound
from orchestrator.egress.rules import Refused, canonical
from orchestrator.egress.tunnel import Streams

HEAD_SECONDS = 60
"""Browsers open connections ahead of need. After this they are only holding a place."""


async def serve(outbound: Outbound, near: Streams) -> None:
    reader, writer = near
    try:
        async with asyncio.timeout(HEAD_SECONDS):
            asked = ProxyRequest.parse(await reader.readuntil(b"\r\n\r\n"))
    except (ValueError, asyncio.LimitOverrunError):
        writer.write(reply(HTTPStatus.BAD_REQUEST, "this proxy takes CONNECT HOST:PORT, or a request for an http URL"))
        return
    try:
        link = await outbound.open("http", asked.host, asked.port, forward=asked.request is not None)
    except Refused as refusal:
        writer.write(reply(HTTPStatus.FORBIDDEN, str(refusal)))
    except OSError as error:
        writer.write(
            reply(HTTPStatus.BAD_GATEWAY, f"cannot reach {canonical(asked.host)}: {str(error) or 'timed out'}")
        )
    else:
        if asked.request is None:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        head = asked.onward(link.forwarding.headers if link.forwarding else None) if asked.request else b""
        await outbound.carry(link, near, head)
