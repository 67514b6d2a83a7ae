"""Follows docs/tutorial.md block by block, on real processes."""

import re
import shutil
import signal

from tests.cli.support import json_of, output_of
from tests.docs.manual import fenced_blocks
from tests.support.deployment import CHECKOUT
from tests.support.servers import free_port
from tests.support.waiting import wait_for

PORT_ON_THE_PAGE = "8765"
# Times, amounts, cursors and counts of orders and refreshes depend on when a step is taken.
VARYING = re.compile(r"\d{4}-\d\d-\d\d .*|\d+ new orders, \$\d+|(?<=Cursor )\d+|(?<= 0s 0 )\d+$")


def shape_of(line):
    return VARYING.sub("*", " ".join(line.split()))


class Reader:
    """Does what each block says, and waits for the output that the page shows."""

    def __init__(self, project):
        self._project = project
        self._commands = []
        self.servers = {}

    def follow(self, language, text):
        {"python": self._save, "sh": self._type, "text": self._expect}[language](text)

    def _save(self, code):
        name, continued = re.match(r"# (\w+\.py)(, continued)?\n", code).groups()
        with (self._project.folder / name).open("a" if continued else "w") as file:
            file.write(code)

    def _type(self, script):
        self._commands = []
        if "pip install" in script:
            # The tests' own environment stands in for the new one.
            [source] = re.findall(r"^cp (\S+)", script, re.MULTILINE)
            shutil.copy(CHECKOUT / source, self._project.folder)
        elif script.startswith("python "):
            _, program, *arguments = script.split()
            self._start("api", program.removesuffix(".py"), *arguments, ready="is at")
        elif script.endswith(" up\n"):
            self._start("up", *script.split(), ready="Press Ctrl-C")
        else:
            self._commands = [line.removeprefix("acctsched ") for line in script.splitlines()]
            self._run_commands()

    def _start(self, name, *words, ready):
        if running := self.servers.get(name):
            running.send_signal(signal.SIGINT)
            assert running.wait(90) == 0
        self.servers[name] = self._project.start(*words)
        self._project.wait_for_output(self.servers[name], ready)

    def _run_commands(self):
        return "".join(output_of(self._project, words) for words in self._commands)

    def _expect(self, shown):
        is_of_a_server = shown.startswith("worker |") or not self._commands
        wanted = [shape_of(line) for line in shown.splitlines() if line.strip() not in ("", "...")]

        def has_appeared():
            logs = map(self._project.output, self.servers.values())
            output = "".join(logs) if is_of_a_server else self._run_commands()
            seen = [shape_of(line) for line in output.splitlines()]
            return all(seen.count(line) >= wanted.count(line) for line in wanted)

        wait_for(has_appeared, f"this output:\n{shown}", seconds=60)


def test_the_tutorial_gives_the_output_that_it_shows_and_ends_with_every_shop_sound(deployment):
    del deployment.env["ACCTSCHED_TICK"]
    deployment.env["NO_PROXY"] = "127.0.0.1"
    reader, port = Reader(deployment), str(free_port())

    for language, text in fenced_blocks("docs/tutorial.md"):
        reader.follow(language, text.replace(PORT_ON_THE_PAGE, port))

    [fleet] = json_of(deployment, "status")["fleets"]
    assert (fleet["accounts"], fleet["failing"]) == (20, 0)
    requests = deployment.output(reader.servers["api"])
    assert len(re.findall(r'/shops/1/orders\?after=0 \S+" 200', requests)) == 1
    assert re.search(r"/shops/1/orders\?after=[1-9]", requests)
