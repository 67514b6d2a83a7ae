import socket
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from acctsched import AcctschedError
from acctsched.cli.commands.dashboard import dashboard
from acctsched.dashboard import create_app, server

STYLES = "/static/dashboard.css"


def refusal_of(scheduler, *words):
    project, unset = SimpleNamespace(scheduler=scheduler), {"ACCTSCHED_DASHBOARD_PASSWORD": None}
    error = CliRunner().invoke(dashboard, words, obj=project, env=unset).exception
    assert isinstance(error, AcctschedError)
    return str(error)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8050", 200),
        ("127.0.0.1", 200),
        ("[::1]:8050", 200),
        ("Ops.example:443", 200),
        ("other.example", 400),
        ("localhost.example", 400),
    ],
)
def test_only_loopback_and_allowed_names_are_answered(scheduler, host, status):
    client = create_app(scheduler, allowed_hosts=["ops.example"]).test_client()
    assert client.get(STYLES, headers={"Host": host}).status_code == status


@pytest.mark.parametrize("path", ["/", "/metrics", STYLES])
def test_a_password_guards_every_path(scheduler, sim, path):
    client = create_app(scheduler, password="sésame").test_client()
    logins = None, ("me", "wrong"), ("me", "sésame")
    assert [client.get(path, auth=each).status_code for each in logins] == [401, 401, 200]


def test_a_page_takes_no_post_and_allows_nothing_from_outside(client):
    assert client.post("/").status_code == 405
    assert client.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_an_address_beyond_loopback_needs_a_password(scheduler, monkeypatch):
    monkeypatch.setattr(server, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "ACCTSCHED_DASHBOARD_PASSWORD" in refusal_of(scheduler, "--host", "0.0.0.0")


@pytest.mark.parametrize("url", ["localhost:5555", "http://me:hunter2@localhost:5555"])
def test_an_unusable_flower_url_is_refused_without_being_repeated(scheduler, url):
    with pytest.raises(AcctschedError, match="Flower's URL") as refusal:
        create_app(scheduler, flower_url=url)
    assert "hunter2" not in str(refusal.value)


def test_a_taken_port_is_explained(scheduler):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"Cannot listen on 127.0.0.1:{port}" in refusal_of(scheduler, "--port", port)


def test_a_missing_extra_is_named(scheduler, monkeypatch):
    monkeypatch.delitem(sys.modules, "acctsched.dashboard.server")
    monkeypatch.setitem(sys.modules, "waitress.server", None)
    assert "acctsched[dashboard]" in refusal_of(scheduler)
