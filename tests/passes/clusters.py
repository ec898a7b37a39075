"""Dask clusters on the loopback address, started with the commands that users run."""

import json
import subprocess
import sys
from contextlib import ExitStack, suppress

from distributed import Client

from tests.system.studies import REPOSITORY, wait_until

_LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class LoopbackCluster(ExitStack):
    """A scheduler and its workers, each in a process of its own. Use it in a `with` block."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self.workers = folder, []

    def __enter__(self):
        record = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(record))

        def address():
            with suppress(OSError, ValueError):
                return json.loads(record.read_text())["address"]

        try:
            wait_until(address, self.scheduler)
        except BaseException:
            self.close()
            raise
        self.address = address()
        return self

    def add_worker(self, threads=1):
        options = ["--no-nanny", "--nthreads", str(threads), "--local-directory", str(self._folder)]
        self.workers.append(self._start("worker", self.address, *options))
        with self.client() as client:
            client.wait_for_workers(sum(w.poll() is None for w in self.workers), timeout=60)

    def client(self):
        return Client(self.address, set_as_default=False)

    def _start(self, *arguments):
        log = self.enter_context((self._folder / "dask.log").open("ab"))
        command = [sys.executable, "-m", "dask", *arguments, *_LOCAL]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=REPOSITORY)
        self.callback(process.wait)
        self.callback(process.kill)
        return process
