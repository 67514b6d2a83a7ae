"""The workers that are alive, and what Redis says of itself."""

import contextlib
import json
import os
import socket
from typing import Any

import redis

from acctsched.storage.connection import Connection, to_dict

_HOST = socket.gethostname()


def process_name() -> str:
    return f"{_HOST}:{os.getpid()}"


def note_worker(store: Connection, name: str, details: dict[str, Any] | None) -> None:
    """With no details, it has left."""
    store.run("control/note_worker", name=name, details=details and json.dumps(details))


def claim_definitions(store: Connection, started: int, names: list[str]) -> set[str]:
    """Returns those of the names that no live worker with a later start has."""
    return set(store.run("control/claim_definitions", started=started, names=names))


def release_definitions(store: Connection, started: int) -> None:
    store.run("control/claim_definitions", started=started, leaving=True)


def read_workers(store: Connection) -> list[tuple[str, int, dict[str, Any]]]:
    seen, details = store.run("control/read_workers")
    return [
        (name, int(at), json.loads(text))
        for (name, at), text in zip(to_dict(seen).items(), details, strict=True)
        if text
    ]


def read_info(store: Connection) -> dict[str, Any]:
    """Empty where a managed Redis forbids it."""
    with store.clear_errors(), contextlib.suppress(redis.ResponseError):
        return dict(store.client.info())
    return {}
