"""Finds Redis keys that the schema does not list, or that have outlived what they belong to."""

import re

from acctsched.storage.schema import JOB_KEYS, NAMESPACE_KEYS, ROOT, ROOT_KEYS

_NAMESPACED = re.compile(r"([0-9a-f]{8}):(\w+)")
_OF_A_FLEET = tuple(ROOT_KEYS[name] for name in ("cursors", "touched", "recent", "day"))
_OF_A_LISTENER = tuple(
    ROOT_KEYS[name] for name in ("listener", "events", "open_events", "retrying_events")
)


def leaked_keys(client, key_prefix):
    """Takes a client that decodes its replies. Nothing may be writing meanwhile."""
    root = ROOT.format(prefix=key_prefix)
    keys = {key.removeprefix(root) for key in client.scan_iter(f"{root}*", count=10_000)}
    fleet_keys = [key for key in keys if key.startswith(ROOT_KEYS["fleet"])]
    namespaces = {client.hget(root + key, "space") for key in fleet_keys}

    def is_in_use(key):
        name = key.partition(":")[2]
        if found := _NAMESPACED.fullmatch(key):
            return found[1] in namespaces and found[2] in NAMESPACE_KEYS.values()
        if key.startswith(_OF_A_FLEET):
            return ROOT_KEYS["fleet"] + name in keys
        if key.startswith(_OF_A_LISTENER):
            return client.hexists(root + ROOT_KEYS["listeners"], name)
        if key.startswith(JOB_KEYS["history"]):
            return client.hexists(root + JOB_KEYS["table"], name.partition(":")[2])
        listed = (*ROOT_KEYS.values(), *JOB_KEYS.values())
        return any(key.startswith(each) if each.endswith(":") else key == each for each in listed)

    return sorted(key for key in keys if not is_in_use(key))
