"""Redis keys as plain JSON. Unlike DUMP's output, it loads on any Redis, Valkey or fakeredis."""

import json


def dump_keys(client, root):
    """Return each key's type, value and expiry, by its name after `root`."""
    read = {
        "hash": lambda key: dict(sorted(client.hgetall(key).items())),
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        # Scores are text, as JSON has no infinity.
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True, score_cast_func=str)),
    }
    keys = {}
    for key in sorted(client.scan_iter()):
        assert key.startswith(root), key
        kind = client.type(key)
        entry = keys[key.removeprefix(root)] = {"type": kind, "value": read[kind](key)}
        if (lifetime := client.pttl(key)) > 0:
            entry["expires_in_ms"] = lifetime
    return keys


def load_keys(client, root, path):
    write = {
        "hash": lambda key, value: client.hset(key, mapping=value),
        "list": lambda key, value: client.rpush(key, *value),
        "set": lambda key, value: client.sadd(key, *value),
        "zset": client.zadd,
    }
    for name, entry in json.loads(path.read_text()).items():
        write[entry["type"]](root + name, entry["value"])
        if "expires_in_ms" in entry:
            client.pexpire(root + name, entry["expires_in_ms"])
