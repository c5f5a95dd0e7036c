"""OAuth, by the SDK. Importing this takes a second: do it on a thread, and only for a server that needs it."""

import threading
from collections.abc import Callable, Mapping

import httpx2
from mcp.client import oauth as sdk

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import OAuth
from orchestrator.config.server import Server
from orchestrator.gateway.remote import failures, logins
from orchestrator.gateway.remote.failures import Failure, origin


class Account:
    """One server's tokens. The SDK's store lets the daemon's channels and the command line refresh them in turn."""

    def __init__(
        self,
        server: Server,
        home: Home,
        secrets: Mapping[str, str],
        new_client: Callable[[], httpx2.AsyncClient],
        learn_secret: Callable[[str], None],
    ) -> None:
        self._server = server
        self._home = home
        self._learn_secret = learn_secret
        self._last_token: str | None = None
        url = server.manifest.source.target
        settings = _settings(server, secrets)
        app = sdk.OAuthApp(
            "orchestrator",
            store=sdk.FileOAuthStore(logins.folder(server, home), encryption_key=None),
            server_settings={url: settings},
            http_client_factory=new_client,
        )
        self._auth = app.auth(url, user_id="local")

    async def current(self, rejected: str | None = None) -> str:
        """Refreshes if need be, and never asks the person."""
        try:
            token = await self._auth.get_access_token(rejected_token=rejected)
            if token != self._last_token:
                await self._learn(token)
        except sdk.OAuthError as error:
            raise Failure(self._explain(error), refused=True) from None
        return token

    async def sign_in(self, show: Callable[[str], None], browse: Callable[[str], object]) -> None:
        async def open_url(url: str) -> None:
            show(f"Sign in with your browser. If none opens, go to {url}")
            threading.Thread(target=browse, args=(url,), daemon=True).start()  # Some browsers block until closed.

        try:
            issuer = (await self._auth.discover()).authorization_server
            where = origin(httpx2.URL(issuer.token_endpoint))
            show(f"{self._server.name} gets its tokens from {where}. By signing in you allow connections to it.")
            await sdk.authorize_in_browser(self._auth, open_url=open_url)
            tokens = await self._auth.get_tokens()
        except sdk.OAuthError as error:
            raise UserError(self._explain(error)) from None
        if tokens is None or tokens.authorization_server.token_endpoint != issuer.token_endpoint:
            logins.forget(self._server, self._home)
            raise UserError(f"{self._server.name} changed its token endpoint during the login, so nothing was kept.")
        logins.record(self._server, self._home, issuer.token_endpoint)

    async def _learn(self, token: str) -> None:
        self._learn_secret(token)
        if tokens := await self._auth.get_tokens():
            for secret in (tokens.refresh_token, tokens.client and tokens.client.client_secret):
                if secret:
                    self._learn_secret(secret)
        self._last_token = token

    def _explain(self, error: sdk.OAuthError) -> str:
        name, file = self._server.name, self._server.file
        if isinstance(error, sdk.PreRegistrationRequiredError):
            return (
                f"{name}'s authorization server does not let programs register themselves. Register a client with "
                f"{error.issuer!a:.200}, and put its issuer, client_id and redirect_uri under `oauth` in {file}."
            )
        if isinstance(error, sdk.OAuthUnavailableError):
            cause = error.__cause__
            why = failures.of_error(cause, "it") if isinstance(cause, httpx2.HTTPError) else "try again later."
            return f"{name} got no token. {error}: {why}"
        return f"{name} has no valid token. {error}. {logins.advice(self._server)}"


def _settings(server: Server, secrets: Mapping[str, str]) -> sdk.ServerSettings:
    config = server.manifest.oauth or OAuth()
    unattended = config.grant == "client_credentials"
    client = None
    if config.client_id and config.issuer:
        client = sdk.RegisteredClient(
            issuer=config.issuer,
            client_id=server.expand(config.client_id, None, secrets),
            client_secret=config.client_secret and server.expand(config.client_secret, None, secrets),
        )
    try:
        return sdk.ServerSettings(
            client=client,
            issuer=config.issuer,
            grant=sdk.client_credentials if unattended else None,
            scopes=(config.scopes or ()) if unattended else config.scopes,
            redirect_uri=config.redirect_uri,
            allow_fixed_redirect_uri=config.redirect_uri is not None,  # It comes with a fixed issuer.
        )
    except (ValueError, sdk.OAuthError) as error:
        raise UserError(f"`oauth` in {server.file} is not valid: {error}") from None
