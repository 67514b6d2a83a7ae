"""What the model knows of the things that hold due work back: the quota and the breaker."""

from collections import Counter

from tests.store.model_accounts import IN_FLIGHT, LEASE, PUT_OFF, RATE, TICK

CHECK_PROBES = 7


class Limits:
    def __init__(self):
        self.held_until = 0
        self.breaker = "closed"
        self._permits, self._places = [], {}
        self._failures = 0
        self._probes = Counter()
        self._put_off_until = set()

    def hold(self, now):
        self.held_until = now + PUT_OFF

    def put_off(self, now):
        self._put_off_until.add(now + PUT_OFF)

    def may_delay_sweeps(self, now):
        return any(now < due <= now // TICK * TICK + TICK / 2 for due in self._put_off_until)

    def may_hold_back(self, now):
        is_spacing = any(now - at < 1.01 * TICK / RATE for at in self._permits)
        is_full = self._in_flight(now) >= IN_FLIGHT
        return now < self.held_until or self.breaker != "closed" or is_spacing or is_full

    def claim(self, now, accounts, *, is_probe):
        assert now >= self.held_until, "work was claimed during a hold"
        if is_probe:
            assert accounts <= 1
            # A claim that finds only an emptied slot makes no call, and uses no probe.
            self._probes[now // (TICK // 2)] += accounts
            most = CHECK_PROBES if self.breaker == "checking" else 1
            assert self._probes[now // (TICK // 2)] <= most, "an open breaker let calls through"

    def grant(self, now, holder, running, granted):
        assert not (granted and now < self.held_until), "a permit was given during a hold"
        self._permits += [now] * granted
        self._places[holder] = running + granted, now + LEASE
        assert sum(now - at < TICK for at in self._permits) <= RATE
        assert not granted or self._in_flight(now) <= IN_FLIGHT

    def places_of(self, holder):
        return self._places.get(holder, (0, 0))[0]

    def count_failures(self, failures):
        self._failures += failures

    def see_breaker(self, state):
        """`state` is "closed", "checking", "open" or "recovering"."""
        if state == "checking" and self.breaker != "checking":
            assert self._failures, "the breaker tripped with no failure"
            self._failures = 0
            self._probes.clear()
        assert state != "open" or self.breaker in ("checking", "open"), "it opened with no check"
        self.breaker = state

    def _in_flight(self, now):
        return sum(count for count, deadline in self._places.values() if deadline > now)
