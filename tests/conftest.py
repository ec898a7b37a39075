import logging

import pytest


@pytest.fixture(autouse=True)
def _restore_logging():
    """The command line points the log at its own standard error, which a test's runner closes."""
    log = logging.getLogger("tramscan")
    handlers, level = log.handlers[:], log.level
    yield
    log.handlers[:] = handlers
    log.setLevel(level)


@pytest.fixture
def exact_refits(monkeypatch):
    """Take null models all the way to their optimum, where the twins have theirs."""
    monkeypatch.setattr("tramscan.fit.newton.REFIT_TOLERANCE", 1e-14)
