"""Only the page that this launch opened may use the server."""

import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD, MAX_REQUEST = 500 * 10**6, 2 * 10**6
UPLOAD, SESSION = "/api/analyses", "/api/session"
HEADERS = {
    # A report has a style sheet of its own, in a frame where no script runs.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
        "style-src 'self' 'unsafe-inline'; frame-src blob:; frame-ancestors 'none'; "
        "base-uri 'none'; form-action 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Keys:
    """The token travels in a header. A cookie would also go to other ports of this machine."""

    port: int
    token: str = field(default_factory=secrets.token_urlsafe)
    ticket: str | None = field(default_factory=secrets.token_urlsafe)
    """Buys the token once. It is for the browser's command line, which other users can see."""

    def admit(self, path: str, given: str) -> bool:
        if (
            path == SESSION
            and self.ticket
            and secrets.compare_digest(given.encode(), self.ticket.encode())
        ):
            self.ticket = None
            return True
        return secrets.compare_digest(given.encode(), self.token.encode())

    def address(self, key: str | None) -> str:
        return f"http://127.0.0.1:{self.port}/#key={key}"


@dataclass
class Guard:
    app: ASGIApp
    keys: Keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] == "http":
            refusal = self._refusal(scope["path"], Headers(scope=scope))
            answer = (
                self.app if refusal is None else JSONResponse({"error": refusal[1]}, refusal[0])
            )
            await answer(scope, receive, with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host")
        if host not in (f"127.0.0.1:{self.keys.port}", f"localhost:{self.keys.port}"):
            return 403, "This server answers only at its own address."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "This server answers only its own page."
        if path.startswith("/api") and not self.keys.admit(
            path, headers.get("authorization", "").removeprefix("Bearer ")
        ):
            return 401, "This link is no longer valid. Open the one that `ranef app` printed."
        size, most = (
            headers.get("content-length", "0"),
            MAX_UPLOAD if path == UPLOAD else MAX_REQUEST,
        )
        if "transfer-encoding" in headers or not size.isdecimal():
            return 411, "A request must state its length."
        return (413, f"That is over the limit of {most // 10**6} MB.") if int(size) > most else None
