"""Runs luacheck on each script as Redis gets it, and reports by the files that were written."""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from acctsched.storage.scripts import PACKAGE, expand

OPTIONS = ["--std", "lua51", "--read-globals", "redis", "cjson", "KEYS", "ARGV"]
OPTIONS += ["--no-max-line-length", "--codes", "--formatter", "plain"]
WARNING = re.compile(r"(.*):(\d+):\d+: (.*)")
UNUSED = "(W211)"


def main():
    paths = [path for path in PACKAGE.rglob("*.lua") if path.parent.name != "lib"]
    names = [f"{path.relative_to(PACKAGE).parts[0]}/{path.stem}" for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        scripts = {f"{folder}/{at}.lua": expand(name) for at, name in enumerate(names)}
        for path, lines in scripts.items():
            Path(path).write_text("\n".join(line.text for line in lines))
        checked = subprocess.run(["luacheck", *scripts, *OPTIONS], capture_output=True, text=True)
    if checked.returncode > 2:
        sys.exit(checked.stdout + checked.stderr)

    uses = Counter(line.origin for lines in scripts.values() for line in lines)
    found = Counter(
        (scripts[path][int(number) - 1].origin, message)
        for path, number, message in WARNING.findall(checked.stdout)
    )
    # A library's name is unused only if every script that includes the library leaves it unused.
    faults = [
        f"{origin}: {message}"
        for (origin, message), count in sorted(found.items())
        if not message.startswith(UNUSED) or count == uses[origin]
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
