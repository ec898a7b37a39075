"""Progress of long stages on standard error, and the time that each took."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Shows a bar with the time left once a stage has run for a while."""

    def __init__(self, shown: bool) -> None:
        self.timings: dict[str, float] = {}
        self._shown = shown
        self._lock = threading.Lock()
        self._bar: Any = None
        self._name, self._started, self._done, self._total = "", 0.0, 0, 0

    @contextmanager
    def stage(self, name: str, total: int) -> Iterator[None]:
        """Time a stage in which reductions are expected to see `total` rows in all."""
        self._name, self._started, self._done, self._total = name, time.perf_counter(), 0, total
        try:
            yield
            if self._bar is not None:
                self._bar.update(self._bar.total - self._bar.n)
        finally:
            self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - self._started
            bar, self._bar, self._total = self._bar, None, 0
            if bar is not None:
                bar.close()

    def tick(self, rows: int) -> None:
        """Count rows that one reduction has finished."""
        if not self._shown or not self._total:
            return
        with self._lock:
            self._done += rows
            if self._bar is not None:
                self._bar.total = max(self._total, self._done * 10 // 9)  # Fits may run over.
                self._bar.update(rows)
            elif time.perf_counter() - self._started > _QUIET_SECONDS:
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._name,
                    total=max(self._total, self._done),
                    initial=self._done,
                    mininterval=0.3 if sys.stderr.isatty() else 3.0,
                    bar_format="{desc}: {percentage:3.0f}%|{bar}| {remaining} left",
                )
