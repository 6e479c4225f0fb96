"""A race between one of our calls and its peers, and how it is measured."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_SECONDS_EACH = 1.0
_MAX_RUNS = 50


@dataclass
class Peer:
    """Another tool's way to do a job.

    Attributes:
        agrees: Takes our answer and the peer's. None where `run` is only a yardstick.
        target: How many times faster we mean to be. By default twice, if the peer takes 50 ms;
            0 for no target.
        share: The part of the job that `run` does, where the whole would take too long. Its time
            is divided by this.
        less: Work that `run` includes but the job does not. Its time is taken off.
    """

    name: str
    run: Callable[[], Any]
    agrees: Callable[[Any, Any], bool] | None
    target: float | None = None
    share: float = 1.0
    less: Callable[[], Any] | None = None


@dataclass
class Race:
    """One job. `peers` builds the peers, so that set-up is paid only when the race is run."""

    job: str
    ours: Callable[[], Any]
    peers: Callable[[], Sequence[Peer]] = tuple


def close(ours, theirs, tolerance=1e-9):
    """Whether two arrays agree to a share of the larger's scale."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return bool(np.abs(ours - theirs.reshape(ours.shape)).max() <= tolerance * np.abs(theirs).max())


def measure(call, warm_up):
    """The answer, the best time in seconds, and the first run's rise in peak memory in MB."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_megabytes()
    answer, first = _timed(call)
    memory = _peak_megabytes() - before
    times = [] if warm_up else [first]
    while len(times) < _MAX_RUNS and sum(times) < _SECONDS_EACH:
        times.append(_timed(call)[1])
    return answer, min([first, *times]), memory


def as_time(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def _timed(call):
    start = time.perf_counter()
    answer = call()
    return answer, time.perf_counter() - start


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
