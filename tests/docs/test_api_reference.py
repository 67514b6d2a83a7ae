"""Holds docs/reference/ against the Python API, in both directions."""

import ast
import inspect
import re

import pytest

from tests.docs.manual import PAGES, prose_of
from tests.docs.public_api import (
    EXPORTS,
    function_of,
    members_of,
    options_of,
    parameters_of,
    public_callables,
    public_classes,
)

REFERENCE = {page: prose_of(page) for page in PAGES if page.startswith("docs/reference/")}
CALL = re.compile(r"(?:await |async with |with |@)?((?:\w+\.)*)(\w+)\((.*)\)(?: -> .*)?")
# Code is a signature if it is in a heading or a table's first column, or begins a paragraph.
SIGNATURE_PLACE = re.compile(r"^(?:#+ .*|\n`[^`]+`|\| `(?:[^|\\]|\\.)*)", re.MULTILINE)
OUR_OBJECTS = {"account", "fleet", "quota", "scheduler", "Scheduler", "sim", "survey"}


def code_in(text):
    return re.findall(r"`([^`\n]+)`", text)


def words_in(text):
    return set(re.findall(r"\w+", " ".join(code_in(text))))


def signatures_in(text):
    """Yield the text, name and parameters of all code that has the form of a signature."""
    for code in code_in(text):
        if not (call := CALL.fullmatch(code)):
            continue
        try:
            arguments = ast.parse(f"def f({call[3]}): ...").body[0].args
        except SyntaxError:
            continue
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
        pairs = zip(
            [*positional, *arguments.kwonlyargs], [*defaults, *arguments.kw_defaults], strict=True
        )
        parameters = {
            each.arg: ast.unparse(default) if default else None for each, default in pairs
        }
        for each in filter(None, (arguments.vararg, arguments.kwarg)):
            parameters[each.arg] = None
        yield code, call[2], parameters


def spelling_of(default):
    if default is inspect.Parameter.empty:
        return None
    return default.__name__ if inspect.isclass(default) else repr(default)


def has_only_parameters_of(written, function):
    actual = {name: spelling_of(default) for name, default in parameters_of(function).items()}
    return written.items() <= (actual | ({"options": None} if options_of(function) else {})).items()


def functions_named(name):
    return [function for _, its_name, function in public_callables() if its_name == name]


def wrong_signatures(text):
    """The signatures that have a name, parameter or default which the code lacks."""
    return [
        code
        for code, name, written in signatures_in("\n".join(SIGNATURE_PLACE.findall(text)))
        if (functions_named(name) or code.partition(".")[0] in OUR_OBJECTS)
        and not any(has_only_parameters_of(written, each) for each in functions_named(name))
    ]


def test_the_index_has_every_exported_name_and_every_member_of_the_scheduler():
    wanted = {*EXPORTS, *members_of(EXPORTS["Scheduler"])}

    assert wanted - words_in(REFERENCE["docs/reference/scheduler.md"]) == set()


def test_the_search_for_classes_follows_results_attributes_and_forward_references():
    found = {cls.__name__ for cls in public_classes()}

    assert {"FleetStatus", "PassStatus", "AsyncScheduler", "Listing", "WorkerStatus"} <= found


def test_every_class_is_named_and_its_members_are_on_a_page_that_names_it():
    missing, words_by_page = [], [words_in(text) for text in REFERENCE.values()]
    for cls in public_classes():
        pages = [words for words in words_by_page if cls.__name__ in words]
        names = [cls.__name__, *members_of(cls)]
        missing += [
            f"{cls.__name__}.{name}" for name in names if not any(name in page for page in pages)
        ]

    assert missing == []


def test_everything_that_takes_parameters_has_a_signature_with_all_of_them():
    signatures = [(text, *each) for text in REFERENCE.values() for each in signatures_in(text)]

    def is_documented(name, function):
        return any(
            its_name == name
            and parameters_of(function).keys() <= written.keys()
            and has_only_parameters_of(written, function)
            and options_of(function) <= words_in(text)
            for text, _, its_name, written in signatures
        )

    assert [
        label
        for label, name, function in public_callables()
        if parameters_of(function) and not is_documented(name, function)
    ] == []


def test_no_signature_has_a_parameter_or_default_that_the_code_lacks():
    assert [code for text in REFERENCE.values() for code in wrong_signatures(text)] == []


@pytest.mark.parametrize(
    "line",
    [
        "`scheduler.status(*, freshness=True)`",
        "### `slot_of(account_id, slots=15, seed=0)`",
        "| `fleet.stale(limit)` | The default is left out. |",
        "| `fleet.polish()` | There is no such method. |",
    ],
)
def test_a_wrong_signature_is_noticed(line):
    assert wrong_signatures(f"\n{line}") == code_in(line)


def test_every_class_method_and_function_has_a_docstring():
    things = {label: function for label, _, function in public_callables()}
    for cls in public_classes():
        things[cls.__name__] = cls
        functions = {name: function_of(member) for name, member in members_of(cls).items()}
        things |= {f"{cls.__name__}.{name}": each for name, each in functions.items() if each}

    # A dataclass or a named tuple without a docstring is given its signature as one.
    assert [
        label
        for label, thing in things.items()
        if not thing.__doc__ or thing.__doc__.startswith(f"{thing.__name__}(")
    ] == []
