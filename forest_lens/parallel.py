"""Blocks of work, spread over threads or the user's joblib backend, with a progress bar."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import joblib
import numpy as np
from joblib.parallel import ThreadingBackend, get_active_backend
from numpy.typing import NDArray
from tqdm import tqdm

_Part = TypeVar("_Part")

# A step is about one node visit, or a nanosecond or two. A block should outlast a thread's
# start-up, yet end soon after Ctrl-C.
_LEAST_STEPS = 1e6
_MOST_STEPS = 2e8
_MOST_BYTES = 32e6
_BLOCKS = 8
_SECONDS_BEFORE_BAR = 2.0


def spans(
    n_items: int, steps_each: float, bytes_each: float = 0.0, pieces: int = _BLOCKS
) -> list[slice]:
    """Cut `n_items` into even blocks, given the work and the scratch memory for one item.

    A job of middling size is cut into `pieces`. That may follow the number of threads only if
    nothing is summed over the blocks, because rounding would then follow it too.
    """
    steps = n_items * steps_each
    n_blocks = max(
        min(pieces, int(steps / _LEAST_STEPS)),
        math.ceil(steps / _MOST_STEPS),
        math.ceil(n_items * bytes_each / _MOST_BYTES),
        1,
    )
    size = max(math.ceil(n_items / n_blocks), 1)
    return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]


def n_workers(n_jobs: int | None) -> int:
    return int(joblib.effective_n_jobs(n_jobs))


def map_blocks(
    function: Callable[..., _Part],
    shared: tuple[Any, ...],
    blocks: Sequence[slice],
    *,
    cut: Callable[[slice], Any] = lambda block: block,
    n_jobs: int | None,
    label: str,
) -> Iterator[_Part]:
    """Yield `function(*shared, cut(block))` for each block, in order.

    `cut` runs in the caller's process, and picks the block's own data. `function` returns its
    result and writes to nothing shared, because a cluster runs it elsewhere. A cluster is sent
    each large object in `shared` once.
    """
    if len(blocks) == 1:
        yield function(*shared, cut(blocks[0]))
        return
    calls = ((*shared, cut(block)) for block in blocks)
    if isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend):
        parts = _on_threads(function, calls, n_workers(n_jobs))
    else:
        run = joblib.Parallel(n_jobs, return_as="generator", batch_size=1)
        parts = run(joblib.delayed(function)(*call) for call in calls)
    yield from progress(parts, len(blocks), label)


def join_blocks(parts: Iterable[NDArray[Any]], n_items: int) -> NDArray[Any]:
    """Stack blocks along their first axis as they arrive, so that they are never held twice."""
    joined, start = np.empty(0), 0
    for part in parts:
        if len(part) == n_items:
            return part
        if start == 0:
            joined = np.empty((n_items, *part.shape[1:]), part.dtype)
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


def progress(items: Iterable[_Part], total: int | None, label: str) -> Iterable[_Part]:
    """Show a bar on standard error once the work has taken two seconds."""
    bar: Iterable[_Part] = tqdm(items, label, total, leave=False, delay=_SECONDS_BEFORE_BAR)
    return bar


def _on_threads(
    function: Callable[..., _Part], calls: Iterable[tuple[Any, ...]], n_threads: int
) -> Iterator[_Part]:
    # joblib's own thread pool polls every 10 ms, which is as long as a whole prediction.
    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[_Part]] = deque()
    try:
        for call in calls:
            pending.append(pool.submit(function, *call))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
