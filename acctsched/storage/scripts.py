"""Loads Lua scripts. "fleets/tick" names the one file tick.lua anywhere under acctsched/fleets/.

Redis has no `require`, so a line `-- include: feature/name` is replaced by that file, once.
Each run of a script builds its libraries anew, so one that is seldom needed is included in an `if`.
Lua allows a scope only 200 names, so a library shows just those on its `-- exports:` lines.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from acctsched.storage import schema

PACKAGE = Path(__file__).parents[1]
_DIRECTIVE = re.compile(r" *-- (include|schema|exports): (.+)")


class SourceLine(NamedTuple):
    """A line of an expanded script, and where it was written."""

    text: str
    path: Path
    number: int

    @property
    def origin(self) -> str:
        """The file and line number, as an error shows them."""
        return f"{self.path.relative_to(PACKAGE.parent).as_posix()}:{self.number}"


def source(script: str) -> str:
    return "\n".join(line.text for line in expand(script))


def read_all() -> None:
    """Read every script now. Call this before forking, so that no process gets upgraded files."""
    for feature in PACKAGE.iterdir():
        for name in _files_of(feature.name):
            _read(f"{feature.name}/{name}")


# An error must be traced to the lines that were loaded, even if the files have been upgraded since.
@functools.cache
def expand(script: str) -> list[SourceLine]:
    """Return a script's lines, with its libraries and schemas inserted."""
    return _expand(script, set())


def _expand(script: str, included: set[str]) -> list[SourceLine]:
    lines: list[SourceLine] = []
    exports: list[str] = []
    for line, kind, target in _read(script):
        if kind == "exports":
            exports.append(target)
            start, header = len(lines), line
        elif not kind:
            lines.append(line)
        elif target not in included:
            included.add(target)
            if kind == "include":
                lines += _expand(target, included)
            else:
                lines.append(line._replace(text=_schema_table(target)))
    if names := ", ".join(exports):
        lines.insert(start, header._replace(text=f"local {names} = (function()"))
        lines.append(header._replace(text=f"return {names} end)();", number=0))
    return lines


@functools.cache
def _read(script: str) -> list[tuple[SourceLine, str, str]]:
    """Return each line of one file, with the kind and target of its directive if it is one."""
    feature, _, name = script.partition("/")
    path, parsed = _files_of(feature)[name], []
    for number, text in enumerate(path.read_text("utf-8").splitlines(), 1):
        directive = _DIRECTIVE.fullmatch(text)
        kind, target = directive.groups() if directive else ("", "")
        parsed.append((SourceLine(text, path, number), kind, target))
    return parsed


@functools.cache
def _files_of(feature: str) -> dict[str, Path]:
    return {path.stem: path for path in (PACKAGE / feature).rglob("*.lua")}


def _schema_table(name: str) -> str:
    pairs = ", ".join(f"[{key!r}] = {stored!r}" for key, stored in getattr(schema, name).items())
    return f"local {name} = {{{pairs}}}"
