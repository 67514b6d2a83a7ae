"""Holds the manual's commands, settings and links against the code and the files."""

import dataclasses
import re
import shlex

import click
import pytest
from click.testing import CliRunner

from acctsched import defaults
from acctsched.celery_integration.settings import Settings
from acctsched.cli import main
from tests.docs.manual import PAGES, code_blocks, prose_of, text_of
from tests.support.deployment import CHECKOUT

# Up to a pipe or a redirection. After -A it is Celery's app, not the command.
INVOCATION = re.compile(r"(?<!-A )(?<!\S)acctsched ([^|<>\n]*)")


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def mentions(text, words):
    return re.search(rf"(?<![\w-]){words}(?![\w-])", text)


def links_of(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield ((CHECKOUT / page).parent / path if path else CHECKOUT / page).resolve(), anchor


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def parse_only(monkeypatch):
    for _, command in commands():
        monkeypatch.setattr(command, "callback", None)
    monkeypatch.setattr(click.File, "convert", lambda self, value, *_: value)
    return lambda words: CliRunner().invoke(main, shlex.split(words, comments=True))


def test_every_command_in_a_shell_block_parses(parse_only):
    scripts = [block for page in PAGES for block in code_blocks(page, "sh")]
    lines = INVOCATION.findall(re.sub(r"\\\n|(?<!\S)#.*", "", "".join(scripts)))
    results = {line: parse_only(line) for line in lines}

    assert "status" in results
    assert parse_only("status --wach").exit_code == 2
    assert {line: each.output for line, each in results.items() if each.exit_code} == {}


def test_every_command_is_on_the_command_line_page():
    page = prose_of("docs/reference/command-line.md")

    assert [name for name, _ in commands() if not re.search(f"`{name}[ `]", page)] == []


def test_every_option_is_in_the_manual():
    manual = "".join(map(text_of, PAGES))
    options = [
        (name, max(option.opts, key=len))
        for name, command in [("", main), *commands()]
        for option in command.params
        if isinstance(option, click.Option)
    ]

    assert [each for each in options if not mentions(manual, each[1])] == []


def test_the_configuration_page_has_exactly_the_settings_and_the_defaults():
    rows = re.findall(r"^\| (`.*?) \|", prose_of("docs/reference/configuration.md"), re.MULTILINE)
    fields = {field.name for field in dataclasses.fields(Settings) if field.name[0] != "_"}
    properties = {name for name, member in vars(Settings).items() if isinstance(member, property)}

    assert set(re.findall(r"\w+", " ".join(rows))) == fields | properties | set(defaults.__all__)


def test_every_relative_link_leads_to_a_file_and_a_heading():
    broken = [
        (page, path.name, anchor)
        for page in PAGES
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links_of("README.md")}

    assert [page for page in PAGES[1:] if (CHECKOUT / page).resolve() not in linked] == []
