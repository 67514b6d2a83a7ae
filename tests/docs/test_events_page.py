from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

import acctsched
from acctsched.testing import simulate
from tests.docs.manual import code_blocks


@pytest.fixture
def provider():
    return SimpleNamespace(is_down=True)


@pytest.fixture
def page(scheduler, provider, monkeypatch):
    @scheduler.fleet("shops", every="15m")
    def shops(account):
        assert not provider.is_down

    outbox, chat = [], []
    names = {"__name__": "shop", "shops": shops, "helpdesk": AsyncMock()}
    names |= {"send_mail": lambda *mail: outbox.append(mail), "post_to_chat": chat.append}
    monkeypatch.setitem(vars(acctsched), "scheduler", scheduler)
    exec("".join(code_blocks("docs/howto/events.md")), names)
    return SimpleNamespace(**names, outbox=outbox, chat=chat)


def test_the_pages_own_test_passes(page):
    page.test_a_customer_hears_of_a_day_of_failures(page.outbox, None)

    assert page.outbox == [(42, "We have not been able to sync since January 01.")]


def test_a_recovery_closes_the_ticket(page, provider, capsys):
    with simulate(page.scheduler) as sim:
        page.shops.add([42])
        sim.advance("25h")
        provider.is_down = False
        sim.advance("15m")
        page.print_listeners()

    page.helpdesk.close.assert_awaited_once_with(42)
    assert "shops.account_failing.after_1d:shop.tell_customer 0 0 None" in capsys.readouterr().out


def test_the_team_hears_of_a_failed_job(page):
    @page.scheduler.job("report", every="1h")
    def report():
        raise ValueError("No data.")

    with simulate(page.scheduler) as sim:
        sim.advance("61m")

    assert page.chat == ["report: ValueError: No data."]
