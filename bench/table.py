"""A Markdown table that prints as it fills, and marks the targets that were missed."""

import sys
from collections.abc import Sequence


class Table:
    """`finish` ends the process with 1 if any row missed its target."""

    def __init__(self, headings: Sequence[str], widths: Sequence[int]) -> None:
        self._widths, self._missed = widths, 0
        self.add(headings)
        self.add(["-" * width for width in widths])

    def add(self, cells: Sequence[object], met: bool = True) -> None:
        """Print a row."""
        padded = [str(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=True)]
        print(f"| {' | '.join(padded)} |{'' if met else ' MISSED'}", flush=True)
        self._missed += not met

    def finish(self) -> None:
        """Say how many targets were missed."""
        if self._missed:
            sys.exit(f"{self._missed} targets were missed.")
