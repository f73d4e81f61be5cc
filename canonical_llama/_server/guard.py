"""Keeps web pages out. A browser lets any page send to a local port, or point a name of its own at it."""

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from canonical_llama._requests.request import Refusal
from canonical_llama._server.errors import answer_to
from canonical_llama._server.transport import json_response


def _name_in(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


class Guard:
    def __init__(self, app: ASGIApp, address: str, origins: Sequence[str], hosts: Sequence[str]) -> None:
        """A server that listens beyond this machine cannot know its own names, and takes any."""
        self._app, self._origins = app, origins
        self._hosts = [name.lower() for name in hosts] if is_loopback(address) else ["*"]

    def _objection(self, host: str | None, origin: str | None) -> str | None:
        name = "localhost" if host is None else _name_in(f"//{host}")
        if not (is_loopback(name) or {"*", name} & {*self._hosts}):
            return "this server does not answer to that Host; start it with --allow-host to permit it"
        is_own = origin is None or is_loopback(_name_in(origin)) or origin.partition("://")[2] == host
        if not (is_own or {"*", origin} & {*self._origins}):
            return "that Origin may not use this server; start it with --allow-origin to permit it"
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if objection := self._objection(headers.get("host"), headers.get("origin")):
            await json_response(answer_to(Refusal(objection))[1], 403)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
