"""Finds the public API in the code: the exported names, and every class that they lead to."""

import ast
import functools
import inspect
import re
import sys
import textwrap
import typing

import acctsched
import acctsched.api.aio
from acctsched import dashboard, errors, testing

EXPORTS = {
    **{
        name: getattr(module, name)
        for module in (acctsched, dashboard, testing)
        for name in module.__all__
    },
    **{
        name: each
        for name, each in vars(errors).items()
        if inspect.isclass(each) and issubclass(each, Exception)
    },
}
# Users call these classes. The others only come back from methods.
CONSTRUCTED = ("Account", "Cron", "Park", "Quota", "RetryAfter", "Scheduler")
# These lack an underscore only because the package's own modules use them.
INTERNAL = {
    "Contents": {"count"},
    "FleetStatus": {"schedule_sample"},
    "Quota": {"bucket", "fields"},
    "QuotaKey": {"bucket"},
    "RetryAfter": {"is_held", "quota_to_hold", "refusal", "wait_ms"},
}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("acctsched.")


def function_of(member):
    """The function behind a method or a property, or None for anything else."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    if isinstance(member, staticmethod):
        return member.__func__
    return member if inspect.isfunction(member) else None


def members_of(cls):
    """By name, each public method and property, and each attribute's annotation."""
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(_assigned_in_init(base))
        members |= vars(base) | inspect.get_annotations(base)
    # A model's class methods build it from Redis's replies, and are of no use to a reader.
    return {
        name: member
        for name, member in members.items()
        if not name.startswith("_")
        and name not in INTERNAL.get(cls.__name__, ())
        and not isinstance(member, classmethod)
    }


def parameters_of(function):
    """By name, the default of each parameter that a user can give."""
    found = {}
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            continue
        if each.name != "self" and not each.name.startswith("_"):
            found[each.name] = each.default
    return found


def options_of(function):
    """The names that a function takes through a typed `**options`."""
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            return set(typing.get_args(each.annotation)[0].__annotations__)
    return set()


@functools.cache
def public_classes():
    found, unread = set(), [*EXPORTS.values()]
    while unread:
        each = unread.pop()
        if function := function_of(each):
            unread.append(inspect.signature(function).return_annotation)
        elif isinstance(each, str | typing.ForwardRef):
            words = re.findall(r"\w+", getattr(each, "__forward_arg__", each))
            unread += [cls for word in words for cls in _classes_named(word)]
        elif origin := typing.get_origin(each):
            unread += [] if origin is typing.Literal else [origin, *typing.get_args(each)]
        elif inspect.isclass(each) and is_ours(each) and each not in found:
            found.add(each)
            unread += members_of(each).values()
    return sorted(found, key=lambda cls: cls.__name__)


def public_callables():
    """Yield the label, the name and the function or class of all that a user calls."""
    for name, each in EXPORTS.items():
        if inspect.isfunction(each) or name in CONSTRUCTED:
            yield name, name, each
    yield "Fleet.__call__", "fleet", acctsched.Fleet.__call__
    for cls in public_classes():
        for name, member in members_of(cls).items():
            if inspect.isfunction(member) or isinstance(member, staticmethod):
                yield f"{cls.__name__}.{name}", name, function_of(member)


def _classes_named(name):
    modules = [each for key, each in sys.modules.items() if key.startswith("acctsched.")]
    candidates = (vars(module).get(name) for module in modules)
    return {each for each in candidates if inspect.isclass(each) and is_ours(each)}


def _assigned_in_init(cls):
    init = vars(cls).get("__init__")
    # A dataclass's own __init__ has no source, and assigns only its annotated fields.
    if not inspect.isfunction(init) or init.__code__.co_filename.startswith("<"):
        return []
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]
