"""Why a request got no answer, in words that hold no URL's query, header's value or server's text."""

import os
import ssl
from collections.abc import Iterator

import httpx2


class Failure(Exception):
    """A request will get no answer. The message names the cause and the fix."""

    def __init__(self, reason: str, *, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused
        """The request is known to have had no effect, even if it was sent."""


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def status_text(status: int) -> str:
    return f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()


def of_status(status: int, where: str, authenticate: str) -> Failure:
    """`authenticate` says how the person gives this server credentials."""
    if status == 401:
        fix = authenticate
    elif status == 403:
        fix = f"Check what the account and its scopes allow. {authenticate}"
    elif status in (408, 429) or status >= 500:
        fix = "It is failing or overloaded; try again later."
    else:
        fix = "Check that the manifest gives the address of its MCP endpoint."
    return Failure(f"{where} answered {status_text(status)}. {fix}", refused=400 <= status < 500)


def of_error(error: Exception, where: str) -> Failure:
    """The texts of HTTP libraries' errors quote headers and bodies, so only those about connecting are passed on."""
    if tls := next((cause for cause in _causes(error) if isinstance(cause, ssl.SSLCertVerificationError)), None):
        return Failure(
            f"the certificate of {where} is not trusted: {tls.verify_message}. "
            "If a private authority signed it, name that authority's file in SSL_CERT_FILE."
        )
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return Failure(f"cannot connect to {where}: {_why(error)}. Check its address, that it is up, and the network.")
    if isinstance(error, httpx2.DecodingError):
        return Failure(f"{where} sent a body that does not decompress. Report it to the server's maker.")
    return Failure(f"the connection to {where} broke before the reply was complete ({type(error).__name__}).")


def _why(error: Exception) -> str:
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({cause.reason})"
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno).lower()
    return str(error).rstrip(".") or "no answer in time"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
