"""The faults. A seed fixes their order, lengths and gaps, whichever contender meets them."""

import contextlib
import os
import random
import signal
import threading
import time

from chaos import ledger, plan
from tests.support.ledger import read

QUEUE = "celery"
# After so many faults come an outage of every worker and a calm, in which timing is judged.
ROUND = 50
OUTAGE_SECONDS, CALM_SECONDS = 8, 20
# By then the last tick is older than `health` allows, with steps to spare.
HEALTH_AFTER_SECONDS = 4.5
KINDS = (
    *("kill_child", "kill_worker", "kill_beat", "kill_redis"),
    *("freeze_worker", "cut_off_worker", "drop_connections", "lose_replies"),
    *("purge_messages", "repeat_messages", "flush_scripts", "fill_memory"),
    *("deploy", "freeze_broker", "cut_off_broker", "fail_over"),
)


class Faults:
    """Each method makes one fault, and returns the processes that it hit; None means all."""

    def __init__(self, site, note_health):
        self._site, self._note_health = site, note_health
        self._lasting = []

    def run(self, count, seed):
        chance, deck = random.Random(seed), []
        for number in range(1, count + 1):
            if number % ROUND == 0 or number == count:
                self._calm_down(plan.LEASE + 5)
                self._make(self.outage, chance)
                self._calm_down(CALM_SECONDS)
                self._note_health("calm")
                continue
            deck = deck or chance.sample(KINDS, len(KINDS))
            self._make(getattr(self, deck.pop()), chance)
            time.sleep(chance.uniform(0.5, 2.5))

    def kill_child(self, chance):
        """One that is in a call, where there is one."""
        children = [pid for each in self._site.workers for pid in self._site.pids_of(each)[1:]]
        notes = read(self._site.ledger, 50_000)
        ended = {note["token"] for note in notes if note["event"] == "end"}
        busy = {n["pid"] for n in notes if n["event"] == "start" and n["token"] not in ended}
        targets = [pid for pid in children if pid in busy] or children
        return _signal(chance.sample(targets, min(1, len(targets))), signal.SIGKILL)

    def kill_worker(self, chance):
        return self._site.kill(chance.choice(self._site.workers))

    def kill_beat(self, chance):
        return self._site.kill(chance.choice(self._site.beats))

    def kill_redis(self, chance):
        self._site.redis.master.stop()
        time.sleep(chance.uniform(0, 1))
        self._site.redis.master.start()

    def fail_over(self, chance):
        self._site.redis.master.stop()
        time.sleep(chance.uniform(0, 1))
        self._site.redis.promote_replica()

    def freeze_worker(self, chance):
        pids = _signal(self._site.pids_of(chance.choice(self._site.workers)), signal.SIGSTOP)
        time.sleep(plan.LEASE + chance.uniform(0.5, 2))
        return _signal(pids, signal.SIGCONT)

    def cut_off_worker(self, chance):
        worker = chance.choice(self._site.workers)
        pids = self._site.pids_on_links(worker)
        _take_down(worker.links, plan.LEASE + chance.uniform(0.5, 2))
        return [*pids, *self._site.pids_on_links(worker)]

    def freeze_broker(self, chance):
        for link in self._site.broker_links:
            link.freeze()
        time.sleep(plan.LEASE + chance.uniform(0.5, 2))
        for link in self._site.broker_links:
            link.thaw()

    def cut_off_broker(self, chance):
        _take_down(self._site.broker_links, plan.LEASE + chance.uniform(0.5, 2))

    def drop_connections(self, _):
        for link in self._site.links:
            link.drop_connections()

    def lose_replies(self, chance):
        for link in self._site.links:
            link.loses_replies = True
        time.sleep(chance.uniform(0.1, 0.6))
        for link in self._site.links:
            link.loses_replies = False

    def purge_messages(self, _):
        self._meddle(copies=0)

    def repeat_messages(self, _):
        self._meddle(copies=3)

    def flush_scripts(self, _):
        self._site.redis.master.client.script_flush()

    def fill_memory(self, chance):
        self._site.redis.master.client.config_set("maxmemory", 1)
        time.sleep(chance.uniform(0.3, 1.5))
        self._site.redis.master.client.config_set("maxmemory", 0)

    def deploy(self, _):
        """Each release gives the fleet "changing" another period."""
        self._site.release += 1
        for worker in self._site.workers:
            self._site.replace(worker)

    def outage(self, _):
        """The workers stay down until `health` has answered, however slowly it starts."""
        pids = [pid for each in self._site.workers for pid in self._site.kill(each, stay_down=True)]
        ends = time.time() + OUTAGE_SECONDS
        time.sleep(HEALTH_AFTER_SECONDS)
        self._note_health("outage")
        time.sleep(max(0, ends - time.time()))
        for worker in self._site.workers:
            worker.stays_down = False
        return pids

    def _make(self, fault, chance):
        own_chance = random.Random(chance.random())
        if fault == self.fail_over:
            self._site.redis.wait_until_replicating()

        def make():
            began = time.time()
            pids = fault(own_chance)
            ledger.note("fault", kind=fault.__name__.replace("_", " "), began=began, pids=pids)

        # These three go on while the next faults come.
        if fault in (self.freeze_worker, self.cut_off_worker, self.deploy):
            self._lasting.append(threading.Thread(target=make))
            self._lasting[-1].start()
        else:
            make()

    def _calm_down(self, seconds):
        while self._lasting:
            self._lasting.pop().join()
        time.sleep(seconds)

    def _meddle(self, copies):
        """For over a step, take messages as a worker would, and put so many copies back."""
        ends, client, seen = time.time() + 1.2, self._site.redis.master.client, set()
        while time.time() < ends:
            if (taken := client.brpop(QUEUE, 0.1)) and copies:
                client.lpush(QUEUE, *[taken[1]] * (1 if taken in seen else copies))
                seen.add(taken)


def _take_down(links, seconds):
    cut = object()
    for link in links:
        link.cuts.add(cut)
    time.sleep(seconds)
    for link in links:
        link.cuts.remove(cut)


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    return pids
