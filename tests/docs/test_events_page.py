from unittest.mock import AsyncMock

from acctsched.testing import simulate
from tests.docs.manual import code_blocks


def test_the_pages_listeners_and_its_test_work(scheduler, capsys):
    outbox, helpdesk, state = [], AsyncMock(), {"is_down": True}

    @scheduler.fleet("shops", every="15m")
    def shops(account):
        assert not state["is_down"]

    names = {"__name__": "shop", "scheduler": scheduler, "shops": shops, "simulate": simulate}
    names |= {"helpdesk": helpdesk, "send_mail": lambda *mail: outbox.append(mail)}
    listeners, listing, test = code_blocks("docs/events.md")
    exec(listeners + test, names)
    names["test_a_customer_hears_of_a_day_of_failures"](outbox, None)
    assert outbox == [(42, "We have not been able to sync since January 01.")]

    with simulate(scheduler) as sim:
        shops.add([42])
        sim.advance("25h")
        state["is_down"] = False
        sim.advance("15m")
        exec(listing, names)
    helpdesk.close.assert_awaited_once_with(42)
    assert (
        "shops.account_failing.after_1d:shop.tell_customer 0 None 0 None" in capsys.readouterr().out
    )
