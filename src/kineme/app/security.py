"""Access control. Only a local client that knows this launch's token reaches the app.

The token is the first segment of every path. A cookie would be sent to every other server on
127.0.0.1, since cookies are not separated by port.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_ADDRESS = "127.0.0.1"
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",  # Keeps videos of patients out of the browser's disk cache.
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class AccessGuard:
    """ASGI middleware that checks Host, Origin and the token of each request and WebSocket.

    Parameters
    ----------
    app
        The application to protect. It is served under `/TOKEN/`.
    port
        The port that the server listens on.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app = app
        self._hosts = {f"{name}:{port}" for name in (LOOPBACK_ADDRESS, "localhost")}
        self._token, launch_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._launch_token: str | None = launch_token
        self.url = f"http://{LOOPBACK_ADDRESS}:{port}/{self._token}/"
        """The address of the page."""
        self.launch_url = f"http://{LOOPBACK_ADDRESS}:{port}/{launch_token}/"
        """Redirects to `url` once. Other users can read a browser's command-line arguments."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _RESPONSE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        token = scope["path"].removeprefix("/").partition("/")[0]
        is_local = self._is_same_origin(Headers(scope=scope))
        handler: ASGIApp
        if is_local and _is_equal(token, self._token):
            handler, scope = self._app, {**scope, "root_path": f"/{self._token}"}
        elif scope["type"] == "websocket":
            handler = WebSocketClose()
        elif is_local and _is_equal(token, self._launch_token):
            handler, self._launch_token = RedirectResponse(self.url), None
        else:
            handler = PlainTextResponse("Open the address that `kineme app` printed.", 403)
        await handler(scope, receive, send_with_headers)

    def _is_same_origin(self, headers: Headers) -> bool:
        """Reject DNS rebinding, by Host, and other sites' pages. A script sends no Origin."""
        host = headers.get("host")
        return host in self._hosts and headers.get("origin") in (None, f"http://{host}")


def _is_equal(candidate: str, token: str | None) -> bool:
    return token is not None and secrets.compare_digest(ascii(candidate), ascii(token))
