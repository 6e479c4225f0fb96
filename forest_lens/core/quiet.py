"""Calls into other libraries that must not warn, and must leave the warning filters alone."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_TURN = threading.RLock()
_THREAD = threading.local()


class _InQuietThread(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return getattr(_THREAD, "depth", 0) > 0


class _Silenced(Warning, metaclass=_InQuietThread):
    """As a filter's category, it matches every warning of a quiet thread, and none of another."""


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings, and let no other thread in meanwhile.

    `warnings.catch_warnings` swaps the filters of the whole process, so two threads that overlap
    in it leave the wrong ones behind. scikit-learn uses it in every call, hence the turns.
    """
    entry = ("ignore", None, _Silenced, None, 0)
    with _TURN, np.errstate(all="ignore"):
        filters: list[object] = warnings.filters  # type: ignore[assignment]
        filters.insert(0, entry)
        _THREAD.depth = getattr(_THREAD, "depth", 0) + 1
        try:
            yield
        finally:
            _THREAD.depth -= 1
            if entry in filters:
                filters.remove(entry)
