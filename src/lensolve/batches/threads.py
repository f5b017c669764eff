"""Running independent solves side by side, on one thread each."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits
lazy import dask
lazy from dask.system import CPU_COUNT  # heeds affinity and a container's quota
lazy from tqdm import tqdm

from .._warnings import Held, holding, warn


def each(
    function: Callable[[Any], Any], items: Sequence[Any], threads: int, progress: bool = False
) -> list[Any]:
    """``[function(item) for item in items]``."""
    held: Held = []
    with ExitStack() as stack:
        results: Any = map(function, items)
        if threads > 1 and len(items) > 1:
            stack.enter_context(one_blas_thread())
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)  # for Ctrl-C
            results = pool.map(partial(holding, held, function), items)
        results = list(counted(results, len(items), progress))
    for message, category in held:
        warn(message, category)
    return results


def dask_threads(workers: int | None) -> int:
    """How many tasks Dask will run at once in one process, where they share its memory."""
    scheduler = dask.base.get_scheduler()
    if hasattr(client := getattr(scheduler, "__self__", None), "nthreads"):
        return max(client.nthreads().values(), default=1)  # type: ignore[union-attr]
    if scheduler is dask.local.get_sync:
        return 1
    return workers or dask.config.get("num_workers", None) or CPU_COUNT


def counted(items: Any, total: int, shown: bool) -> Any:
    """The items, passing through a progress bar if that is `shown`."""
    if not shown:
        return items
    return tqdm(items, "Solving", total, leave=False, unit=" parts", delay=0.5)


class _BlasLimit:
    """The limit holds for the whole process, so the first in sets it and the last out lifts it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.users, self.limits = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.limits.enter_context(threadpool_limits(1, "blas"))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.close()


one_blas_thread = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.reset)
