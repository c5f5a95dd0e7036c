"""Carries a connection to a bound host one request at a time. Nothing is passed on as it came: all is written anew."""

import asyncio
import contextlib
import json
import ssl
import zlib
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING

import h11

from orchestrator.config.network import Destination, RequestRule
from orchestrator.egress import inject, tls
from orchestrator.egress.http import HEAD_SECONDS, LINGER_SECONDS, reply
from orchestrator.egress.ledger import Ledger
from orchestrator.egress.rules import Denial
from orchestrator.egress.scrub import Body
from orchestrator.egress.wire import Wire

if TYPE_CHECKING:
    from orchestrator.egress.outbound import Link

MAX_METHOD, MAX_PATH = 20, 300
"""Characters that the record keeps."""


class Interception:
    def __init__(
        self, link: "Link", injector: inject.Injector, ledger: Ledger, rules: Callable[[], Sequence[RequestRule]]
    ) -> None:
        assert link.near and link.far
        self._link, self._injector, self._ledger, self._rules = link, injector, ledger, rules
        self._near, self._far = Wire(link.near, h11.SERVER), Wire(link.far, h11.CLIENT)
        self._asked: tuple[str, str] | tuple[None, None] = (None, None)

    async def run(self, received: bytes) -> None:
        """`received` is what the sandbox has sent already. Raises OSError or ValueError when it must be cut."""
        if not await self._greet(received):
            return
        try:
            while (request := await self._next_request()) and await self._exchange(request):
                self._near.http.start_next_cycle()
                self._far.http.start_next_cycle()
                await asyncio.sleep(0)
        except inject.Unfit as unfit:
            await self._answer(HTTPStatus.FORBIDDEN, self._deny(str(unfit), fixable=isinstance(unfit, inject.NoRule)))
        except ssl.SSLCertVerificationError as error:
            reason = f"its certificate is not trusted ({error.verify_message}), so nothing was sent"
            await self._answer(HTTPStatus.BAD_GATEWAY, self._deny(reason))
        except (h11.ProtocolError, OSError, zlib.error, ValueError) as error:
            if self._near.http.their_state is h11.ERROR:
                await self._answer(HTTPStatus.BAD_REQUEST, self._deny("a bound host takes only well-formed HTTP/1"))
            else:  # What a parser says may quote the secret.
                why = str(error) if type(error) is ValueError else type(error).__name__
                await self._answer(HTTPStatus.BAD_GATEWAY, f"{self._link.host} gave no usable answer: {why}")
        await self._linger()

    async def _greet(self, received: bytes) -> bool:
        async with asyncio.timeout(HEAD_SECONDS):
            received = received or await self._near.read()
            if not received or received[0] != tls.HANDSHAKE:
                self._near.http.receive_data(received)
                return True
            try:
                await self._near.start_tls(self._injector.answer_as(self._link.host), received=received)
            except ssl.SSLError:
                self._deny("the server broke off TLS; a bound host needs it to trust the file in SSL_CERT_FILE")
        return self._near.tls is not None

    async def _next_request(self) -> h11.Request | None:
        """None once either side has ended. What a host sends unasked ends it too."""
        self._asked = (None, None)
        asked, ended = both = [asyncio.ensure_future(self._near.event()), asyncio.ensure_future(self._far.read())]
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in both:
                each.cancel()
            await asyncio.gather(*both, return_exceptions=True)
        if not ended.cancelled() or self._far.http.trailing_data[0]:
            return None
        return event if isinstance(event := asked.result(), h11.Request) else None

    async def _exchange(self, request: h11.Request) -> bool:
        """Returns whether the connection can take another."""
        link = self._link
        await self._admit(request)
        sending = asyncio.ensure_future(self._send_body())
        receiving = asyncio.ensure_future(self._receive(request.method))
        try:
            await asyncio.wait((sending, receiving), return_when=asyncio.FIRST_COMPLETED)
            if not receiving.done():
                sending.result()
            await receiving
        finally:
            sending.cancel()
            receiving.cancel()
            await asyncio.gather(sending, receiving, return_exceptions=True)
        return not link.cut and {*self._near.http.states.values(), *self._far.http.states.values()} == {h11.DONE}

    async def _admit(self, request: h11.Request) -> None:
        """Judge, verify the host, record, and only then send the head."""
        link, redact = self._link, self._injector.redact
        path = request.target.partition(b"?")[0].decode()
        self._asked = (redact(request.method.decode(), MAX_METHOD), redact(path, MAX_PATH))
        name = inject.named_host(request, link.host, link.port, secure=self._near.tls is not None)
        target = inject.judged_target(request, self._rules())
        self._asked = (self._asked[0], redact(target.partition(b"?")[0].decode(), MAX_PATH))
        if self._near.tls and not self._far.tls:
            async with asyncio.timeout(HEAD_SECONDS):
                await self._far.start_tls(self._injector.verifier, host=name)
        self._ledger.finish(link.meter)
        link.meter = await self._ledger.connection(link.kind, link.host, link.port, "to a bound host", *self._asked)
        await self._out(inject.onward(request, target, self._injector.bound_to(link.host, link.port)))

    async def _send_body(self) -> None:
        while True:
            event = await self._near.event()
            try:
                await self._out(event if isinstance(event, h11.Data) else h11.EndOfMessage())
            except (OSError, RuntimeError):
                return  # A host may answer and close without reading it all.
            if not isinstance(event, h11.Data):
                break
        if not any(self._near.http.trailing_data):  # A client that leaves must end an endless response.
            self._near.http.receive_data(data := await self._near.read())
            if not data:
                self._far.end()

    async def _receive(self, method: bytes) -> None:
        scrubber = self._injector.scrubber
        while isinstance(head := await self._far.event(), h11.InformationalResponse):
            if head.status_code == HTTPStatus.CONTINUE:
                await self._in(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))
        has_body = method != b"HEAD" and head.status_code not in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
        body = Body(scrubber, inject.codings(head) if has_body else [])
        headers = inject.returned(head, scrubber, has_body=has_body)
        await self._in(h11.Response(status_code=head.status_code, headers=headers, reason=scrubber.whole(head.reason)))
        while isinstance(event := await self._far.event(), h11.Data):
            for piece in body.feed(bytes(event.data)):
                await self._in(h11.Data(piece))
                await asyncio.sleep(0)
        await self._in(h11.Data(body.finish()))
        await self._in(h11.EndOfMessage())

    async def _out(self, event: h11.Event) -> None:
        if self._link.cut:
            raise ConnectionAbortedError
        self._ledger.count(self._link.meter, await self._far.send(event), 0)

    async def _in(self, event: h11.Event) -> None:
        if not isinstance(event, h11.Data) or event.data:  # An empty chunk would end the body.
            self._ledger.count(self._link.meter, 0, await self._near.send(event))

    def _deny(self, reason: str, *, fixable: bool = False) -> str:
        link, (method, path) = self._link, self._asked
        path = path and path.replace("…", "...")  # A refusal is ASCII.
        rule = json.dumps(f"{method} {Destination(link.host, link.port)}{path}")
        fix = f"network: {{allow: [{rule}]}}" if fixable else ""
        self._ledger.deny(link.kind, denial := Denial(link.host, link.port, reason, fix, method=method, path=path))
        return str(denial)

    async def _answer(self, status: HTTPStatus, text: str) -> None:
        if self._near.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionAbortedError  # Half a response must not look whole.
        await self._near.write(reply(status, text))

    async def _linger(self) -> None:
        self._near.end()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(LINGER_SECONDS):
                while await self._near.read():
                    pass
