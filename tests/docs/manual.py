"""The README and the pages under docs/, as text."""

import re
from textwrap import dedent

from tests.support.deployment import CHECKOUT

_FILES = sorted((CHECKOUT / "docs").rglob("*.md"))
PAGES = ["README.md", *(path.relative_to(CHECKOUT).as_posix() for path in _FILES)]
FENCED = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)


def text_of(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def prose_of(page):
    return FENCED.sub("", text_of(page))


def fenced_blocks(page):
    """Each block's language and text."""
    return [(language, dedent(text)) for _, language, text in FENCED.findall(text_of(page))]


def code_blocks(page, language="python"):
    return [text for written_in, text in fenced_blocks(page) if written_in == language]
