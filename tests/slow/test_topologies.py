"""A real worker and beat run a fleet and a job on each topology of docs/howto/redis.md."""

import functools
import re
import time

import pytest
import redis

from acctsched import AcctschedError
from acctsched.storage.clients import connect
from acctsched.storage.connection import Connection, by_name
from tests.celery_app.support import OwnApp, from_celery
from tests.slow.servers import Authority, Servers, wait_until_replicating
from tests.support.deployment import CHECKOUT, Deployment
from tests.support.fleets import new_scheduler
from tests.support.servers import free_port
from tests.support.waiting import wait_for

PASSWORD = "hunter2"
IDS = {1, 2, 3}
SHOP = """
from acctsched import scheduler
from ledger import note

@scheduler.fleet("shop", every="1s")
def shop(account):
    note(ran=account.id)

@scheduler.job("report", every="1s")
def report():
    note(ran="report")
"""


@pytest.fixture
def servers(redis_program, tmp_path_factory):
    with Servers(tmp_path_factory) as started:
        yield started


@pytest.fixture
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def site(servers, tmp_path):
    with Site(tmp_path, "") as deployment:
        yield deployment
        for log in tmp_path.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text()[-4000:]}")


class Site(Deployment):
    def configure(self, broker, **settings):
        self.env["CELERY_BROKER_URL"] = broker
        lines = [f"{name} = {value!r}" for name, value in settings.items()]
        self.write("celeryconfig", "\n".join(["from acctsched.defaults import *", *lines]))
        self.write("shop", SHOP)

    def bare_beat(self):
        return self.start("celery", "beat", "-l", "info")

    def launch(self, broker, **settings):
        self.configure(broker, **settings)
        beat = self.bare_beat()
        (self.folder / "ids.txt").write_text("\n".join(map(str, IDS)))
        loading = self.start("acctsched", "-I", "shop", "accounts", "add", "shop", "ids.txt")
        self.processes = [beat, loading, self.worker(processes=1)]
        assert loading.wait() == 0, self.output(loading)

    def assert_all_runs(self):
        since = time.time()

        def ran():
            return {note["ran"] for note in self.notes() if note["at"] > since}

        wait_for(lambda: ran() == {*IDS, "report"}, "every account and the job", 40)
        assert not any(PASSWORD in self.output(process) for process in self.processes)


def store_error(**settings):
    with pytest.raises(AcctschedError) as raised:
        new_scheduler(**settings).status()
    assert PASSWORD not in str(raised.value)
    return str(raised.value)


def tls_url(servers, authority):
    port = free_port()
    servers.redis(*authority.redis_options(port), password=PASSWORD)
    return f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"


def test_the_documented_acl_user_is_enough(servers, site):
    server = servers.redis(password="admin")
    page = (CHECKOUT / "docs/howto/redis.md").read_text()
    rules = re.search(r"ACL SETUSER .*", page)[0].replace("PASSWORD", f"{PASSWORD}@/")
    server.client.execute_command(*rules.split())
    url = f"redis://acctsched:{PASSWORD}%40%2F@127.0.0.1:{server.port}/0"
    site.launch(url)
    site.assert_all_runs()
    assert server.client.acl_log() == []
    assert "Widen the user's ACL" in store_error(acctsched_redis_url=url, acctsched_key_prefix="x")


def test_a_unix_socket_with_a_password_serves_broker_and_store(servers, site, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "r.sock"
    server = servers.redis("--unixsocket", str(path), password=PASSWORD)
    site.launch(f"redis+socket://:{PASSWORD}@{path}?virtual_host=2")
    site.assert_all_runs()
    assert list(server.client.info("keyspace")) == ["db2"]


def test_a_private_ca_in_the_url_serves_every_process(servers, site, authority):
    site.launch(f"{tls_url(servers, authority)}?ssl_ca_certs={authority.ca}")
    site.assert_all_runs()


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
def test_the_store_follows_the_brokers_tls_setting(servers, authority, scheme):
    url = tls_url(servers, authority).replace("rediss", scheme)
    tls = {"ssl_ca_certs": authority.ca, "ssl_cert_reqs": "CERT_REQUIRED"}
    fleet = new_scheduler(broker_url=url, broker_use_ssl=tls).fleet("shop", every="1h")(print)
    fleet.add(IDS)
    assert set(fleet) == IDS


def test_the_wrong_ca_is_one_clear_error(servers, site, authority, tmp_path_factory):
    wrong = Authority(tmp_path_factory.mktemp("wrong"))
    site.configure(f"{tls_url(servers, authority)}?ssl_ca_certs={wrong.ca}")
    status = site.run("-m", "acctsched", "status")
    assert status.returncode != 0
    assert re.fullmatch(
        r"Error: Cannot trust the TLS certificate .*ssl_ca_certs.*\n", status.stderr
    )
    assert PASSWORD not in status.stdout + status.stderr


def test_a_certificate_for_another_host_is_refused(servers, authority):
    url = tls_url(servers, authority).replace("127.0.0.1", "localhost")
    assert "mismatch" in store_error(broker_url=f"{url}?ssl_ca_certs={authority.ca}")


def test_a_plain_rediss_broker_is_verified_by_every_process(servers, site, authority):
    site.configure(tls_url(servers, authority), acctsched_redis_url=servers.redis().url)
    site.write("sender", "from acctsched import app; app.connection_for_write().connect()")
    commands = ["celery beat", "celery -A acctsched worker -P solo", "sender"]
    for process in [site.start(*command.split()) for command in commands]:
        site.wait_for_output(process, "certificate verify failed")
        assert PASSWORD not in site.output(process)


@pytest.mark.skipif(redis.__version__ == "5.0.0", reason="Celery cannot use its Sentinel client")
def test_work_goes_on_after_a_sentinel_failover(servers, site):
    master = servers.redis(password=PASSWORD)
    replica = servers.redis("--replicaof", "127.0.0.1", str(master.port), password=PASSWORD)
    wait_until_replicating(replica)
    port = servers.sentinel(master, PASSWORD, f"{PASSWORD}-sentinel")
    url = f"sentinel://:{PASSWORD}@127.0.0.1:{port}/1"
    options = {"master_name": "main", "sentinel_kwargs": {"password": f"{PASSWORD}-sentinel"}}
    site.launch(url, broker_transport_options=options)
    site.assert_all_runs()

    master.stop()
    wait_for(lambda: replica.client.info()["role"] == "master", "the failover")
    site.assert_all_runs()

    gone = url.replace(str(port), str(master.port))
    reader = new_scheduler(
        acctsched_redis_url=f"{gone};{url}", acctsched_redis_options=options, acctsched_tick=1
    )
    assert set(reader.get_fleet("shop")) == IDS
    assert "no Sentinel at" in store_error(acctsched_redis_url=f"{url}?master_name=main")


def test_a_store_in_a_cluster_follows_its_slot_to_another_node(servers, site):
    owner, other, replica = servers.cluster(password=PASSWORD)
    url = f"redis+cluster://:{PASSWORD}@127.0.0.1:{other.port}"
    site.launch(servers.redis().url, acctsched_redis_url=url)
    site.assert_all_runs()
    fleet = new_scheduler(acctsched_redis_url=url, acctsched_tick=1).get_fleet("shop")
    assert "redis+cluster://" in store_error(acctsched_redis_url=url.replace("+cluster", ""))

    replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_for(lambda: owner.client.info()["role"] == "slave", "the failover")
    assert set(fleet) == IDS
    site.assert_all_runs()
    assert other.client.dbsize() == 0


def test_a_cluster_is_still_found_when_the_node_in_the_url_dies(servers):
    owner, other, replica = servers.cluster()
    client = connect(f"redis+cluster://127.0.0.1:{owner.port}")
    store = Connection(client, key_prefix="acctsched", tick=1000, lease=3000)
    before = store.now()

    owner.stop()
    replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    slots = functools.partial(other.client.execute_command, "CLUSTER", "SLOTS")
    wait_for(lambda: any(master[1] == replica.port for _, _, master, *_ in slots()), "the news")
    wait_for(lambda: replica.client.cluster("INFO")["cluster_state"] == "ok", "the takeover")
    [reading] = store.run_each("storage/read_clock", [{}])
    after = by_name(reading)["now"]
    assert int(after) >= before


def test_rabbitmq_carries_the_messages_and_its_certificate_is_checked(servers, site, authority):
    port, tls_port = servers.rabbitmq(authority)
    store = servers.redis()
    site.launch(f"amqp://127.0.0.1:{port}//", acctsched_redis_url=store.url)
    site.assert_all_runs()
    assert all(key.startswith(b"acctsched:") for key in store.client.scan_iter())

    def connect_to(host):
        site.env["CELERY_BROKER_URL"] = f"amqps://{host}:{tls_port}//"
        return site.run("-c", "from acctsched import app; app.connection_for_write().connect()")

    site.env["SSL_CERT_FILE"] = authority.ca
    assert connect_to("127.0.0.1").returncode == 0
    assert "mismatch" in connect_to("127.1").stderr  # the same address, under another name


@from_celery(5, 5)
def test_on_quorum_queues_short_waits_work_and_an_alarm_holds_no_prefetch(servers, site, authority):
    source = """
    app.conf.update(
        task_default_queue_type="quorum",
        task_default_exchange_type="topic",
        worker_prefetch_multiplier=1,
        broker_transport_options={"confirm_publish": True},
    )

    @scheduler.fleet("shop", every="1h", quota=Quota("api", rate="1/s"))
    def shop(account):
        note(ran=account.id)

    @app.task
    def own():
        note(ran="own")
    """
    port, _ = servers.rabbitmq(authority)
    site.env |= {"CELERY_BROKER_URL": f"amqp://127.0.0.1:{port}//", "ACCTSCHED_TICK": "10m"}
    site.env["ACCTSCHED_REDIS_URL"] = servers.redis().url
    app = OwnApp(site, source)
    app.worker(processes=1)
    app.evaluate("[scheduler.call_later(300, own), own.delay().id]")
    wait_for(lambda: site.notes(ran="own"), "the app's task, behind an alarm")
    app.evaluate("[shop.add(range(5)), [shop.refresh_now(each) for each in range(5)]]")
    app.evaluate("scheduler.call_later(0.3, own)")
    wait_for(lambda: len(site.notes()) == 7, "every call, with no beat")


class Login(redis.CredentialProvider):
    def get_credentials(self):
        return (PASSWORD,)


@pytest.mark.parametrize(
    ("query", "settings"),
    [
        ("", {"broker_password": PASSWORD}),
        ("", {"broker_user": "default", "broker_password": PASSWORD}),
        ("?credential_provider=tests.slow.test_topologies.Login", {}),
    ],
)
def test_the_store_logs_in_as_the_broker_does(servers, query, settings):
    url = servers.redis(password=PASSWORD).url + query
    assert new_scheduler(broker_url=url, **settings).fleet("shop", every="1h")(print).add(IDS) == 3


def test_valkey_serves_broker_and_store(servers, site):
    site.launch(servers.valkey())
    site.assert_all_runs()


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("sentinel://{server}", "Set master_name"),
        ("redis://{server}/0;redis://{server}/1", "several servers"),
        ("rediss://{server}?ssl_ca_certs=missing.pem", "Cannot read missing.pem"),
        ("rediss://{server}?ssl_cert_reqs=maybe", "maybe"),
        ("redis://{server}?credential_provider=no.Such", "credential_provider 'no.Such'"),
        ("redis+cluster://{server}", "cluster support disabled"),
    ],
)
def test_a_mistaken_url_says_what_is_wrong(servers, url, advice):
    server = f":{PASSWORD}@127.0.0.1:{servers.redis(password=PASSWORD).port}"
    assert advice in store_error(acctsched_redis_url=url.format(server=server))
