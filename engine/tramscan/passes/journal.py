"""Finished passes on disk, so that a killed job resumes."""

import hashlib
import pickle
import sys
import threading
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tramscan.errors import InputError
from tramscan.passes.steps import State


class _Canonical(pickle.Pickler):
    """Pickles equal questions alike in any process, whose sets have an order of their own, and
    whose equal strings may or may not be one object."""

    def persistent_id(self, part: object) -> object:
        if isinstance(part, set | frozenset):
            return sorted(part, key=repr)
        return sys.intern(part) if type(part) is str else None


class Journal:
    """States by what was asked: a pass is reused only for the same job, inputs and reductions."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._folder = folder
        self._prefix = hashlib.sha256(fingerprint.encode()).hexdigest()[:16]
        for path in folder.glob("*"):
            if not path.name.startswith(self._prefix):
                path.unlink()

    def entry(self, question: object) -> Path:
        """Name the file that answers `question`. The pickle is only hashed, never loaded."""
        digest = hashlib.sha256()
        # Protocol 5 hands arrays over as they lie, so a permutation's residuals are not copied.
        _Canonical(SimpleNamespace(write=digest.update), protocol=5).dump(question)
        return self._folder / f"{self._prefix}-{digest.hexdigest()[:32]}.npz"

    def read(self, entry: Path) -> list[State] | None:
        """Give a finished pass's states; None if there is none, or it fails its checksums."""
        try:
            with entry.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = (stored[f"arr_{index}"] for index in range(len(stored.files) - 1))
                return [list(islice(arrays, length)) for length in stored["lengths"].tolist()]
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None

    def write(self, entry: Path, states: Sequence[State]) -> None:
        """Record a finished pass, whole or not at all."""
        arrays = [array for state in states for array in state]
        # After Ctrl-C NumPy closes a valid archive that lacks arrays, so it must not be the entry.
        partial = self._folder / f"partial{threading.get_ident()}.npz"
        try:
            np.savez(partial, *arrays, lengths=np.array([len(state) for state in states]))
            partial.replace(entry)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self._folder}: {error.strerror}. "
                "Free some space or choose another `output`, then run the job again."
            ) from None
        finally:
            partial.unlink(missing_ok=True)
