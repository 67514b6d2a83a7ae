"""Keeps another site from posting an action through an operator's browser."""

import hashlib
import secrets
import zlib

from flask import Flask, request
from flask.sessions import SecureCookieSessionInterface
from flask_wtf.csrf import CSRFProtect


class _Sessions(SecureCookieSessionInterface):
    def get_cookie_name(self, app: Flask) -> str:
        """Browsers share cookies among a host's ports, so each dashboard names its own."""
        return f"acctsched_{zlib.crc32(f'{request.host}{request.script_root}'.encode()):08x}"

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


def protect(app: Flask, secret_key: str | None, password: str | None) -> None:
    """Make every POST need the token of its browser's session."""
    app.config.update(
        SECRET_KEY=_signing_key(secret_key, password),
        SESSION_COOKIE_SAMESITE="Lax",
        # A token lasts as long as its session, so a form that was left open for hours still works.
        WTF_CSRF_TIME_LIMIT=None,
    )
    app.session_interface = _Sessions()
    CSRFProtect(app)


def _signing_key(secret_key: str | None, password: str | None) -> bytes:
    """All the processes that have the same secret key, or else password, get the same key."""
    if not (shared := secret_key or password):
        return secrets.token_bytes(32)
    # The hash is slow, so that a cookie is of little help in guessing the password.
    text = shared.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", text, b"acctsched dashboard", 600_000)
