"""Pins threads and the workers of a pool to nodes."""

import contextlib
import errno
import itertools
import os
import socket
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import SupportsIndex

from . import _native
from ._arguments import node_id


def pin(node: SupportsIndex, *, all_threads: bool = False) -> None:
    """Confines the calling thread, and the threads and processes that it starts, to a node's CPUs.

    With `all_threads`, the process's other threads go too, such as those of NumPy's BLAS.
    """
    _native.pin(node_id(node))
    if all_threads:
        cpus = os.sched_getaffinity(0)
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)


class _Seat:
    """The lowest number that no living worker of a pool has.

    It is the name of an abstract socket that never listens. So the kernel frees it however the
    worker ends, and it needs nothing that could not be pickled.
    """

    def __init__(self, pool: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        for number in itertools.count():
            try:
                self._socket.bind(f"\0numapool-seat-{pool}-{number}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                self.number = number
                return

    def __del__(self) -> None:
        self._socket.close()


_worker = threading.local()


@dataclass(frozen=True)
class _Spread:
    nodes: tuple[int, ...]
    cpus: frozenset[int]
    pool: str
    parent: int

    def __call__(self) -> None:
        is_process = os.getpid() != self.parent
        if is_process:
            # The thread that started this worker may have been pinned.
            os.sched_setaffinity(0, self.cpus)
        _worker.seat = _Seat(self.pool)
        pin(self.nodes[_worker.seat.number % len(self.nodes)], all_threads=is_process)


def spread(nodes: Iterable[SupportsIndex] | None = None) -> Callable[[], None]:
    """An `initializer` that pins a pool's processes or threads to `nodes` in turn.

    By default those are all that this process may run on. A worker that replaces another takes its
    node. It works with `multiprocessing` under any start method, and with `concurrent.futures`.
    """
    cpus = {node["id"]: node["allowed_cpus"] for node in _native.topology() if node["allowed_cpus"]}
    chosen = tuple(cpus if nodes is None else map(node_id, nodes))
    # Here, since a multiprocessing pool would restart a failing worker for ever.
    if not chosen or not set(chosen) <= set(cpus):
        raise ValueError(f"cannot run on nodes {list(chosen)}; choose among {list(cpus)}")
    allowed = frozenset(itertools.chain.from_iterable(cpus.values()))
    return _Spread(chosen, allowed, os.urandom(12).hex(), os.getpid())
