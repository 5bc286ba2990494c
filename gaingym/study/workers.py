"""Run cells in worker processes, or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from gaingym.errors import InputError, missing_extra
from gaingym.importing import import_quickly
from gaingym.study.cell import Cell, Finished, run_cell

Stream = Generator[tuple[Cell, Finished], None, None]
_TRIES = 3


def _start_worker() -> None:
    """Make a worker leave interrupts to its parent, and die with it."""
    import_quickly()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent: Any = multiprocessing.parent_process()

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _new_worker() -> ProcessPoolExecutor:
    # A pool of one, so that a worker's death takes no other cell with it.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


def on_processes(groups: Iterable[Iterator[Cell]], count: int) -> Stream:
    """Run on `count` processes. A cell whose worker dies is retried on a new worker.

    A group's cells share a policy, so a worker stays with its group, then starts a new one, and
    only at the end helps with the groups of other workers.
    """
    unstarted = iter(groups)
    started: list[Iterator[Cell]] = [iter(())] * count
    running: dict[Future, tuple[int, ProcessPoolExecutor, Cell, int]] = {}
    other_children = set(multiprocessing.active_children())

    def next_cell(slot: int) -> Cell | None:
        for group in chain([started[slot]], unstarted, started):
            if (cell := next(group, None)) is not None:
                started[slot] = group
                return cell
        return None

    def start(slot: int, worker: ProcessPoolExecutor, cell: Cell | None, tries: int = 1) -> None:
        if cell is None:
            worker.shutdown(wait=False)
            return
        try:
            running[worker.submit(run_cell, cell)] = slot, worker, cell, tries
        except BrokenProcessPool:  # it died while idle
            start(slot, _new_worker(), cell, tries)

    try:
        for slot in range(count):
            if (first := next_cell(slot)) is not None:
                start(slot, _new_worker(), first)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, worker, cell, tries = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield cell, future.result()
                    start(slot, worker, next_cell(slot))
                elif tries < _TRIES:
                    start(slot, _new_worker(), cell, tries + 1)
                else:
                    yield cell, Finished(error=f"its worker died {_TRIES} times; out of memory?")
                    start(slot, _new_worker(), next_cell(slot))
    finally:
        if running:
            for process in set(multiprocessing.active_children()) - other_children:
                process.kill()


def on_dask(cells: Iterable[Cell], address: str, say: Callable[[str], None]) -> Stream:
    """Run on the workers of the Dask scheduler at `address`, which may join and leave."""
    try:
        import distributed
    except ModuleNotFoundError:
        raise missing_extra("--scheduler needs Dask distributed", "cluster") from None
    # Dask logs a traceback for each lost connection, which the errors below explain instead.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client, client.as_current():
        try:
            yield from _on_client(client, iter(cells), say)
        except Exception as error:  # Dask fails in many ways once its scheduler is gone
            if isinstance(error, OSError) or client.status != "running":
                raise InputError(
                    f"Lost the Dask scheduler at {address}. The finished cells are stored, and the "
                    "same command resumes."
                ) from None
            raise


def _on_client(client: Any, waiting: Iterator[Cell], say: Callable[[str], None]) -> Stream:
    import distributed

    running: dict[Any, Cell] = {}
    if not client.nthreads():
        say("The scheduler has no workers yet. Waiting for one.")
    while True:
        # A short queue keeps the scheduler's memory flat however large the grid is.
        room = 2 * max(1, len(client.nthreads())) - len(running)
        for cell in islice(waiting, max(0, room)):
            running[client.submit(run_cell, cell, pure=False)] = cell
        if not running:
            return
        with suppress(TimeoutError):
            distributed.wait(list(running), timeout=5, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            if future.cancelled():
                raise ConnectionError
            try:
                finished = future.result()
            except Exception as error:  # a killed worker, or one that lacks a module
                finished = Finished(error=f"{type(error).__name__}: {error}")
            yield running.pop(future), finished
            future.release()
