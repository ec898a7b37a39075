"""One outcome's tests, strongest first, with their corrections for multiplicity."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tramscan.binning.candidates import Candidate
from tramscan.binning.labels import cut_label
from tramscan.kernels import readings as read
from tramscan.kernels.tails import SHARES, critical_value
from tramscan.passes.features import Floats
from tramscan.scan.tests import Profile, Tests

Row = dict[str, Any]
SHOWN_LEADS = 6
_NO_DISTANCES = np.empty(0)


def adjusted(log_p: Floats, correction: str) -> Floats:
    """Correct ascending log p-values by Holm's method, or for `fdr` by Benjamini and Hochberg's."""
    p, ranks = np.exp(log_p), np.arange(1, log_p.size + 1)
    if correction == "fdr":
        return np.minimum.accumulate((p * p.size / ranks)[::-1])[::-1]
    return np.minimum(np.maximum.accumulate(p * ranks[::-1]), 1.0)


def p_values(log_p: Floats) -> Floats:
    """A p-value too small for a float is the smallest one, not zero."""
    return np.maximum(np.exp(log_p), sys.float_info.min)


class Ranking:
    """Arrays with a row for each test. The first `tested` rows have a p-value."""

    def __init__(
        self, candidates: Sequence[Candidate], tests: Sequence[Tests], alpha: float, correction: str
    ) -> None:
        self.candidates, self.tests, self.alpha, self.correction = (
            candidates,
            tests,
            alpha,
            correction,
        )
        log_p = np.array([one.log_p for one in tests]).T.ravel()  # Ties keep the candidates' order.
        self.order = np.argsort(log_p, kind="stable")
        self.candidate_at, self.column_at = np.divmod(self.order, len(tests))
        self.log_p, self.tested = log_p[self.order], int(np.count_nonzero(log_p <= 0.0))
        self.readings = self.arranged([one.readings for one in tests])
        self.p_adjusted = np.full(log_p.size, np.nan)
        self.p_adjusted[: self.tested] = adjusted(self.log_p[: self.tested], correction)
        self.flags, self.survives = self.log_p < math.log(alpha) - 1e-12, self.p_adjusted < alpha
        self.resampled: dict[str, Floats] = {}

    def arranged(self, by_column: Any) -> Any:
        """Put what is given by score column and candidate in this order."""
        return np.asarray(by_column)[self.column_at, self.candidate_at]

    def add_repeats(self, resampled: Sequence[Floats], repeats: int) -> None:
        """With enough repeats to reach `alpha`, the step-down maximum takes Holm's place."""
        names = "p_resampled", "p_resampled_low", "p_resampled_high", "p_maxt"
        self.resampled = dict(zip(names, map(self.arranged, resampled), strict=True))
        if self.correction == "holm" and 1.0 / (1 + repeats) < self.alpha:
            p_maxt = self.resampled["p_maxt"]
            self.survives = np.where(
                np.isnan(p_maxt), self.survives, (p_maxt < self.alpha) & self.flags
            )

    @property
    def global_p(self) -> float | None:
        """The p-value of "nothing modifies the effect", if there were repeats."""
        values = self.resampled.get("p_maxt", self.log_p[:0])
        return float(np.nanmin(values)) if (values == values).any() else None

    @property
    def log_threshold(self) -> float:
        """The log p-value that a survivor had to pass."""
        least = math.log(self.alpha / max(self.tested, 1))
        return float(self.log_p[self.survives].max(initial=least))

    def candidate(self, row: int) -> Candidate:
        """Give a row's candidate."""
        return self.candidates[self.candidate_at[row]]

    def profile(self, row: int) -> Profile | None:
        """Give a row's table, if it is strong enough to have kept it."""
        return self.tests[self.column_at[row]].profiles.get(int(self.candidate_at[row]))

    def split(self, row: int) -> list[int]:
        """Give the key at a row's best cut, the next key, and the rows that hold the first."""
        return self.tests[self.column_at[row]].splits[self.candidate_at[row]].tolist()

    def followed(self) -> list[tuple[int, Profile]]:
        """Give the survivors and the leads that the report shows."""
        leads = np.flatnonzero(self.flags & ~self.survives)[:SHOWN_LEADS]
        rows = np.union1d(np.flatnonzero(self.survives), leads).tolist()
        return [(row, profile) for row in rows if (profile := self.profile(row))]

    def table(self, outcome: str, columns: Sequence[str], rows_used: int) -> dict[str, Any]:
        """Give the columns that every scan has."""
        readings, tested = self.readings, self.log_p <= 0.0
        freedom = np.where(
            tested & (readings[:, read.FREEDOM] > 0.0), readings[:, read.FREEDOM], 0.0
        )
        distinct, places = np.unique(freedom, return_inverse=True)
        critical = np.array(
            [
                critical_value(_NO_DISTANCES, one) if one else self.tests[0].critical
                for one in distinct
            ]
        )
        splits, cut = (
            self.arranged([one.splits for one in self.tests]).tolist(),
            tested & (readings[:, read.SPLIT_CODE] >= 0),
        )
        candidates = [self.candidates[at] for at in self.candidate_at.tolist()]
        return {
            "outcome": [outcome] * len(readings),
            "column": np.array(columns, object)[self.column_at],
            "candidate": [candidate.name for candidate in candidates],
            "test": np.array([None, "cusum", "chisq"])[tested * (1 + (freedom > 0))],
            "stat": np.where(tested, readings[:, read.STAT], np.nan),
            "p_value": p_values(self.log_p),
            "crit_5pct": np.where(tested, critical[places], np.nan),
            "flag": self.flags,
            "p_adjusted": np.maximum(self.p_adjusted, sys.float_info.min),
            "neg_log10_p": np.abs(self.log_p) / math.log(10.0),
            "n": readings[:, read.USED],
            "n_missing": rows_used - readings[:, read.USED],
            "split": [
                cut_label(one, *split) if has else None
                for one, split, has in zip(candidates, splits, cut.tolist(), strict=True)
            ],
            "status": np.array(read.STATUSES, object)[readings[:, read.STATUS].astype(np.intp)],
            "survives": self.survives,
            **self.resampled,
        }

    def readings_table(self, sign: float) -> dict[str, Any]:
        """Give the calibrated scan's readings as columns; `sign` turns a shift into an effect."""
        readings = np.where((self.log_p <= 0.0)[:, None], self.readings, np.nan)
        by_level = readings[:, read.FREEDOM] > 0.0
        parts = np.where(by_level[:, None], np.nan, readings[:, read.LOG_TREND : read.LOG_BEND + 1])
        # Two bins have one reading.
        parts[:, 1] = np.where(np.isnan(parts[:, 2]), parts[:, 0], parts[:, 1])
        best = np.nan_to_num(parts - np.log(SHARES), nan=np.inf).argmin(axis=1)
        shapes = np.where(
            by_level, 5, np.where(best, 2 + best, 1 + (sign * readings[:, read.TREND] < 0))
        )
        return {
            **dict(zip(("p_trend", "p_split", "p_bend"), p_values(parts).T, strict=True)),
            "shape": np.array([None, "rises", "falls", "step", "bend", "levels"])[
                shapes * (self.log_p <= 0.0)
            ],
            "effect_sd": readings[:, read.EFFECT_SD],
        }
