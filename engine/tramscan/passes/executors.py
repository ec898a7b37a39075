"""Who runs the tasks: this process's threads, or a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import islice
from typing import Any

from tramscan.errors import InputError
from tramscan.passes.steps import Answer, Reduction
from tramscan.passes.tasks import Task, run_task
from tramscan.storage.locations import without_credentials

Work = Sequence[tuple[Task, Sequence[Reduction]]]
Tick = Callable[[int], None]

_CONNECT_SECONDS = 10


class Threads:
    """Runs tasks on a pool that lasts for one call, so that a forked child inherits none."""

    local = True

    def __init__(self, threads: int) -> None:
        self.threads = self.slots = threads
        self._pool = ThreadPoolExecutor(threads, "tramscan")
        self._closing = threading.Event()

    def map(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        """Map in order, on this process's threads where there is work for several."""
        lists = [list(values) for values in arguments]
        parallel = self.threads > 1 and len(lists[0]) > 1
        return self._pool.map(function, *lists) if parallel else map(function, *lists)

    def run(self, work: Work, tick: Tick) -> Iterator[list[Answer]]:
        """Give the tasks' answers in order."""

        def tick_or_stop(rows: int) -> None:
            if self._closing.is_set():
                raise CancelledError
            tick(rows)

        return iter(self.map(lambda pair: run_task(pair[0], pair[1], tick_or_stop), work))

    def close(self) -> None:
        """Stop running tasks at their next chunk, as Ctrl-C needs."""
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)


class Cluster(Threads):
    """Runs tasks on Dask workers, which read their own files and return states."""

    local = False

    def __init__(self, threads: int, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "resources.scheduler needs Dask. Install tramscan with its `dask` extra."
            ) from None
        self._name = f"resources.scheduler ({without_credentials(scheduler)})"
        try:
            self._client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach {self._name}: {type(error).__name__}. "
                "Start `dask scheduler` there, or remove the key to run on this machine."
            ) from None
        super().__init__(threads)
        try:
            self.slots = self._await_workers()
        except InputError:
            self.close()
            raise

    def _await_workers(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"{self._name} has no workers. Start `dask worker`.") from None
        return max(1, sum(self._client.nthreads().values()))

    def run(self, work: Work, tick: Tick) -> Iterator[list[Answer]]:
        from dask import delayed
        from distributed import KilledWorker

        # Not scattered: the scheduler keeps a task's inputs, so they outlive a dying worker.
        shared = {id(group): group for _, group in work}
        inputs = {key: delayed(_Opaque(group), traverse=False) for key, group in shared.items()}
        calls = (delayed(_run_remote)(_Opaque(task), inputs[id(group)]) for task, group in work)
        try:
            # A window of tasks, so that finished states do not pile up on the workers.
            window = deque(self._client.compute(list(islice(calls, 2 * self.slots))))
            for task, group in work:
                yield self._result(window.popleft())
                window.extend(self._client.compute(list(islice(calls, 1))))
                tick(len(group) * sum(piece.rows for piece in task.pieces) * (not task.heads_only))
        except (KilledWorker, CancelledError, ConnectionError, TimeoutError) as error:
            raise InputError(
                f"The cluster at {self._name} lost this job's tasks ({type(error).__name__}). "
                "Check its scheduler and its workers' memory, then run the job again."
            ) from None

    def _result(self, future: Any) -> list[Answer]:
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                self._await_workers()

    def close(self) -> None:
        super().close()
        self._client.close()


class _Opaque:
    """Keeps Dask from looking inside a value for collections."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_remote(task: _Opaque, reductions: _Opaque) -> list[Answer]:
    return run_task(task.value, reductions.value)
