"""What all the figures share: their look, and a safe way through matplotlib's global settings."""

import base64
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

WIDTH = 9.6  # inches
INK, MUTED, RULE, BAND = "#1c2430", "#5b6675", "#c5ccd6", "#e9edf3"
SURVIVOR, LEAD, QUIET = "#b3382c", "#b27410", "#47688f"

_STYLE: dict[Any, Any] = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "svg.fonttype": "none",  # the browser has fonts for every script; matplotlib has not
    "svg.hashsalt": "tramscan",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # a fixed title spares measuring every tick label
    **{f"{axis}tick.color": RULE for axis in "xy"},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
    **{f"{axis}tick.labelsize": 8 for axis in "xy"},
}
# matplotlib's settings and font cache belong to the whole process.
_LOCK = threading.RLock()


@contextmanager
def styled() -> Iterator[None]:
    """Draw with tramscan's settings, whatever the user's are, and put theirs back."""
    with _LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def data_uri(figure: Figure) -> str:
    """Give a figure as the source of an `img`, where an SVG can neither run nor load anything."""
    buffer = io.BytesIO()
    with styled():
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
