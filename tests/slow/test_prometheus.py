"""A real Prometheus scrapes a real dashboard, with the manual's configuration."""

import json
import re
import shutil
import urllib.error
import urllib.request
from urllib.parse import urlencode

from tests.docs.manual import code_blocks, text_of
from tests.slow.servers import program
from tests.support.deployment import CHECKOUT
from tests.support.processes import kill_group, start_group
from tests.support.servers import free_port
from tests.support.shops import write_shop
from tests.support.waiting import wait_for

PASSWORD = "correct horse battery"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_prometheus(folder, port, target_port):
    [config] = [
        each for each in code_blocks("docs/howto/dashboard.md", "yaml") if "scrape_" in each
    ]
    config = config.replace(":8050", f":{target_port}").replace("/run/secrets", str(folder))
    config += "global: {scrape_interval: 500ms, evaluation_interval: 500ms}\n"
    (folder / "prometheus.yml").write_text(config)
    shutil.copy(CHECKOUT / "docs/alerts.yml", folder)
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    return start_group(
        [*command, f"--web.listen-address=127.0.0.1:{port}"],
        folder,
        None,
        folder / "prometheus.log",
    )


def ask(port, path, **query):
    """Return None while Prometheus is starting."""
    try:
        with DIRECT.open(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(query)}") as response:
            return json.load(response)["data"]
    except urllib.error.URLError:
        return None


def test_prometheus_scrapes_with_the_password_and_notices_when_it_cannot(deployment, request):
    def wait_until(query):
        wait_for(lambda: (ask(port, "query", query=query) or {}).get("result"), query)

    folder, port, target_port = deployment.folder, free_port(), free_port()
    write_shop(deployment, 'every="15s", quota=Quota("api", cap="9/d")', ids=[1, 2, 3])
    deployment.env["ACCTSCHED_DASHBOARD_PASSWORD"] = PASSWORD
    dashboard = deployment.start("acctsched", "dashboard", "--port", str(target_port))
    deployment.wait_for_output(dashboard, str(target_port))
    (folder / "acctsched").write_text("an old password")
    prometheus = start_prometheus(folder, port, target_port)
    request.addfinalizer(lambda: kill_group(prometheus))

    wait_until('up == 0 and on (instance) ALERTS{alertname="AcctschedDashboardDown"}')
    assert "401" in ask(port, "targets")["activeTargets"][0]["lastError"]

    (folder / "acctsched").write_text(f"{PASSWORD}\n")
    wait_until('acctsched_fleet_accounts{fleet="shop"} == 3')
    wait_until('ALERTS{alertname="AcctschedNoTick"}')
    wait_until('absent(ALERTS{alertname="AcctschedDashboardDown"})')
    rules = {rule["name"]: rule["health"] for rule in ask(port, "rules")["groups"][0]["rules"]}
    assert rules == dict.fromkeys(re.findall(r"- alert: (\w+)", text_of("docs/alerts.yml")), "ok")

    deployment.kill(dashboard)
    wait_until('ALERTS{alertname="AcctschedDashboardDown"}')
