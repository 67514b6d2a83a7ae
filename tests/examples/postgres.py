"""A PostgreSQL cluster of the tests' own, on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.servers import free_port
from tests.support.waiting import wait_for

# Debian keeps the server's programs off PATH.
INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="")


class Postgres:
    def __enter__(self):
        # Not under pytest's folder, which only its owner can enter.
        self._folder = tempfile.mkdtemp(prefix="acctsched-postgres-")
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self._folder, "nobody")
            self._options["user"] = "nobody"
        subprocess.run(
            [INITDB, "-D", ".", "-U", "shop", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"],
            check=True,
            **self._options,
        )
        self.port = free_port()
        program = Path(INITDB).resolve().with_name("postgres")
        self._process = subprocess.Popen(
            [program, "-D", ".", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"],
            **self._options,
        )
        self._connection = wait_for(self._connect, "PostgreSQL to start")
        return self

    @property
    def env(self):
        return {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.port),
            "PGUSER": "shop",
            "PGDATABASE": "postgres",
        }

    def column(self, query, *parameters):
        return [row[0] for row in self._connection.execute(query, parameters)]

    def _connect(self):
        try:
            return psycopg.connect(
                host="127.0.0.1", port=self.port, user="shop", dbname="postgres", autocommit=True
            )
        except psycopg.OperationalError:
            return None

    def __exit__(self, *error):
        self._connection.close()
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)
