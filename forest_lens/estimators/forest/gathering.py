"""Trees gathered end to end as they are grown, without holding them twice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forest_lens.core.limits import require_memory
from forest_lens.kernels.layout import shift_nodes

#: The arrays of some trees, under the names that `Trees` gives them, and `bags`. Values are the
#: nodes' own, and not yet divided by the number of trees.
Grown = dict[str, NDArray[Any]]

# Every part of these starts with a zero, for its first root or its empty set of levels.
_LEADING_ZERO = ("starts", "sets")
_SPARE_ROOM = 1.04


class Gathering:
    """Arrays with room for all the trees to come, judged by those that have arrived."""

    def __init__(self) -> None:
        self.n_trees = 0
        self._room: Grown = {}
        self._filled: dict[str, int] = {}

    def add(self, part: Grown, n_expected: int) -> None:
        """Append trees, of which there will be `n_expected` in all."""
        if not self._room:
            for name, array in part.items():
                self._filled[name] = int(name in _LEADING_ZERO)
                self._room[name] = np.zeros((self._filled[name], *array.shape[1:]), array.dtype)
        n_nodes, n_bytes = self._filled["nodes"], self._filled["sets"]
        n_added = len(part["starts"]) - 1
        self.n_trees += n_added
        for name in self._room:
            self._append(name, part[name][name in _LEADING_ZERO :], n_expected / self.n_trees)
        shift_nodes(self._room["nodes"][n_nodes : self._filled["nodes"]], n_nodes, n_bytes - 1)
        self.arrays()["starts"][-n_added:] += np.uint32(n_nodes)

    def arrays(self) -> Grown:
        """The trees so far, as views."""
        return {name: room[: self._filled[name]] for name, room in self._room.items()}

    def _append(self, name: str, added: NDArray[Any], growth: float) -> None:
        room, start = self._room[name], self._filled[name]
        stop = self._filled[name] = start + len(added)
        # NumPy copies records field by field, and opaque bytes all at once.
        opaque = f"V{room.itemsize}"
        if stop * growth > len(room):  # Moving is cheap while little has been filled.
            size = stop * growth * room.itemsize * np.prod(room.shape[1:])
            require_memory(size, f"The forest's {name}", "Grow fewer trees, or larger leaves")
            length = stop if growth == 1 else int(stop * growth * _SPARE_ROOM)
            self._room[name] = np.empty((length, *room.shape[1:]), room.dtype)
            self._room[name][:start].view(opaque)[:] = room[:start].view(opaque)
        self._room[name][start:stop].view(opaque)[:] = added.view(opaque)
