"""Who may read the dashboard, and what a browser may do with it."""

import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask import Flask, Response, request

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # The page's URL may hold an account id, which a link to Flower must not pass on. Over HTTPS,
    # the check against forgery needs the referrer of the dashboard's own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    """Whether a host name or address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def guard(app: Flask, password: str | None, allowed_hosts: Iterable[str]) -> None:
    """Make the app check each request's host name and password, and add security headers."""
    allowed = {_name_in(host) for host in allowed_hosts}
    # A password makes any host name safe: a browser does not send it to a DNS-rebound name.
    any_host = bool(password) and not allowed

    @app.before_request
    def check() -> Response | None:
        name = _name_in(request.headers.get("Host", ""))
        if not (any_host or is_loopback(name) or (name and name in allowed)):
            advice = "This host name is not allowed. Use localhost, or add it with --allow-host.\n"
            return Response(advice, 400, mimetype="text/plain")
        if password and not _knows(password):
            challenge = {"WWW-Authenticate": 'Basic realm="acctsched", charset="UTF-8"'}
            advice = "Give the dashboard's password, with any user name.\n"
            return Response(advice, 401, challenge, mimetype="text/plain")
        return None

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _knows(password: str) -> bool:
    given = (request.authorization.password if request.authorization else None) or ""
    return hmac.compare_digest(given.encode(), password.encode(errors="surrogateescape"))
