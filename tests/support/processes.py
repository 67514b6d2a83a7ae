"""Starts, lists and kills a process along with its children."""

import contextlib
import os
import signal
import subprocess

import psutil


def start_group(command, folder, env, log):
    """Start `command` in a process group of its own."""
    with log.open("w") as output:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children()]
