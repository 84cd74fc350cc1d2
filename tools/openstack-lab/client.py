"""Requests to the lab's own services."""

import json
import urllib.error
import urllib.request
from email.message import Message
from typing import Any

from layout import PASSWORD, url


def request(method: str, address: str, body: object = None, token: str = "") -> tuple[Message, Any]:
    """Returns the headers and the parsed body. It never goes through a proxy."""
    is_raw = isinstance(body, bytes)
    headers = {"Content-Type": "application/octet-stream" if is_raw else "application/json"}
    if token:
        headers["X-Auth-Token"] = token
    data = body if is_raw or body is None else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(address, data, headers, method=method), timeout=120) as reply:
        return reply.headers, json.loads(reply.read() or "null")


def answers(name: str) -> bool:
    try:
        request("GET", url(name) + "/")
    except OSError as error:
        return getattr(error, "code", 500) < 500  # A list of versions may come as 300.
    return True


class Admin:
    def __init__(self) -> None:
        admin = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": admin | {"password": PASSWORD}}}
        auth = {"identity": identity, "scope": {"project": admin}}
        headers, _ = request("POST", url("keystone") + "/v3/auth/tokens", {"auth": auth})
        self.token = headers["X-Subject-Token"]

    def call(self, method: str, name: str, path: str, body: object = None) -> Any:
        try:
            return request(method, url(name) + path, body, self.token)[1]
        except urllib.error.HTTPError as error:
            raise SystemExit(f"{name} refused {method} {path}: {error.code} {error.read()!r}") from error

    def create(self, name: str, path: str, kind: str, fields: dict[str, object]) -> str:
        return self.call("POST", name, path, {kind: fields})[kind]["id"]
