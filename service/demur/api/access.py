"""Who may call what. A route needs a key unless it is listed here."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.api.cds.tokens import Issuers
from demur.api.errors import RefusalError
from demur.api.keys import Keys

_OPEN = ("/", "/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json")
_OPEN_FOLDERS = ("/ward/", "/static-offline-docs/")
_CDS = "/cds-services"


class Access:
    """Middleware that names the `caller` in a request's state, before its body is read."""

    def __init__(self, app: ASGIApp, keys: Keys, issuers: Issuers) -> None:
        self.app, self.keys, self.issuers = app, keys, issuers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["state"]["caller"] = self._caller(scope)
        await self.app(scope, receive, send)

    def _caller(self, scope: Scope) -> str | None:
        path = scope["path"]
        if scope["method"] in ("GET", "HEAD") and (path in _OPEN or path.startswith(_OPEN_FOLDERS)):
            return None
        is_cds = path == _CDS or path.startswith(f"{_CDS}/")
        if not self.keys and not (is_cds and self.issuers):
            return None
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if is_cds:
            return self.issuers.issuer_of(token, path)
        if (name := self.keys.name_of(token)) is None:
            message = "the key is not known" if token else "send Authorization: Bearer KEY"
            raise RefusalError(401, "unauthorized", message, "header", "authorization")
        return name
