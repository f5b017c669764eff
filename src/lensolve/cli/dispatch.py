"""Running the tasks of `lensolve run` here, in processes or on a cluster, and telling of them."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import click
from threadpoolctl import threadpool_limits
lazy from tqdm import tqdm  # slow to load

from .._extras import require
from ..io.results import to_json
from .messages import REFUSALS, complain, one_line, show_warning, silence_decoders
from .running import refused, restore
from .task import Outcome, Task


def run_all(tasks: list[Task], scheduler: str | None, as_json: bool) -> int:
    """Run the tasks and tell of them. Returns the exit status."""
    found, many = {}, len(tasks) > 1
    with closing(_outcomes(tasks, scheduler)) as ended:
        for task, outcome in _counted(ended, len(tasks)) if many and tasks[0].progress else ended:
            found[task.data] = outcome
            if outcome.status == "failed":
                is_clear = not many or task.data in outcome.text
                complain(outcome.text if is_clear else f"{task.data}: {outcome.text}")
            elif not as_json and outcome.text:
                click.echo(f"{outcome.text}\nWrote {', '.join(outcome.files)}" + "\n" * many)

    outcomes = [found[task.data] for task in tasks]
    if as_json:
        accounts = [_account(outcome) for outcome in outcomes]
        click.echo(to_json(accounts if many else accounts[0]), nl=False)
    elif many or not outcomes[0].text:
        _tabulate(outcomes)
    return int(any(outcome.status.endswith("failed") for outcome in outcomes))


def _counted(items: Iterator[Any], total: int) -> Iterator[Any]:
    """The items, under a progress bar that steps aside while each is told of."""
    with tqdm(total=total, unit=" files", leave=False) as bar:
        for item in items:
            bar.clear()
            yield item
            bar.update()
            bar.refresh()


def _outcomes(tasks: list[Task], scheduler: str | None) -> Generator[tuple[Task, Outcome]]:
    """In the order in which they end. A store is run from here, as Dask spreads its tiles."""
    waiting = []
    for task in tasks:
        if earlier := task.finished():
            task.tidy()
            yield task, replace(earlier, status="already done")
            continue
        try:
            waiting.append(task.cleared())
        except REFUSALS as error:
            yield task, refused(task, error)
    files = [task for task in waiting if not task.is_store]
    processes = min(tasks[0].settings["workers"] or 1, len(files))
    with ExitStack() as stack:
        for task in files:
            stack.callback(task.tidy)  # after the workers, which may have been killed
        executor = None
        if scheduler:
            executor = stack.enter_context(_client(scheduler)).get_executor(pure=False)
        elif processes > 1:
            executor = stack.enter_context(_processes(processes))
        if executor:
            sent = {executor.submit(_restore_apart, task.portable()): task for task in files}
            for future in as_completed(sent):
                task = sent[future]
                if death := future.exception():
                    yield task, task.finished() or Outcome(task.data, "failed", repr(death))
                else:
                    yield task, task.localised(future.result())
        for task in waiting:
            if task.is_store or not executor:
                yield task, restore(task)


def _restore_apart(task: Task) -> Outcome:
    """A cluster runs a task again if its worker died, even after writing the result."""
    alone = replace(task, settings=task.settings | {"workers": 1}, progress=False)
    return alone.finished() or restore(alone)


def _client(address: str) -> Any:
    distributed = require("distributed", "dask", "--scheduler")
    try:
        return distributed.Client(address, timeout=10)
    except OSError:
        raise ConnectionError(f"no Dask scheduler answers at {address}") from None


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    before = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - before:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """One thread, Ctrl-C left to the parent, and no life after a parent that was killed."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    import scipy.linalg  # noqa: F401  (limits reach only the libraries that are loaded)

    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.showwarning = show_warning
    silence_decoders()
    threading.Thread(target=follow_parent, daemon=True).start()


def _tabulate(outcomes: list[Outcome]) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    click.echo(", ".join(f"{count} {status}" for status, count in counts.items()) + ":")
    width = max(len(outcome.data) for outcome in outcomes)
    for outcome in outcomes:
        detail = outcome.files[0] if outcome.files else one_line(outcome.text)
        click.echo(f"{outcome.data:{width}}  {outcome.status:13}  {detail}")


def _account(outcome: Outcome) -> dict[str, Any]:
    details = {"error": one_line(outcome.text)} if outcome.record is None else outcome.record
    return details | {"input": outcome.data, "status": outcome.status, "files": outcome.files}
