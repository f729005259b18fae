"""Times NumPy under `on_node` beside NumPy's own allocator, and attaching beside loading.

    python benchmarks/compare.py [arrays] [attach]

Each figure is a median. The two allocators take turns, each in a process of its own.
"""

import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import numapool

MIB = 2**20
SIZES = [64, 800, 8000, 64_000, *(mib * MIB for mib in (1, 4, 16, 64, 256))]
TURNS = 11
SECONDS_PER_TURN = 0.1


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def seconds_per_step(is_placed: bool, size: int) -> float:
    """A step standardises and clips an array, which takes several temporaries of its size."""
    with numapool.on_node() if is_placed else contextlib.nullcontext():
        x, y = np.full(size // 8, 1.5), np.full(size // 8, 0.5)

        def steps(count: int) -> float:
            started = time.perf_counter()
            for _ in range(count):
                np.maximum((x - y) * (x + y), x * y)
            return (time.perf_counter() - started) / count

        steps(2)
        return steps(max(2, int(SECONDS_PER_TURN / steps(1))))


def arrays() -> None:
    print("| Array | NumPy's own | `on_node` | Ratio |\n|---|---|---|---|")
    for size in SIZES:
        with new_process() as own, new_process() as placed:
            turns = [
                [
                    process.submit(seconds_per_step, process is placed, size).result()
                    for process in (own, placed)
                ]
                for _ in range(TURNS if size < 64 * MIB else 3)
            ]
        theirs, ours = (1e6 * statistics.median(it) for it in zip(*turns, strict=True))
        ratio = statistics.median(turn[1] / turn[0] for turn in turns)
        name = f"{size // MIB} MiB" if size >= MIB else f"{size:,} B"
        print(f"| {name} | {theirs:,.1f} µs | {ours:,.1f} µs | {ratio:.2f} |", flush=True)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def attach_and_read(path: str) -> tuple[float, float]:
    """In a new process, so the time includes numapool's own start."""
    attaching, view = timed(lambda: numapool.shared(path))
    assert sum(node["live_bytes"] for node in numapool.stats()) == 0, "it made a copy of its own"
    return attaching, timed(np.frombuffer(view, np.uint8)[::4096].sum)[0]


def attach() -> None:
    numapool.pin(numapool.local_node())
    turns = []
    with tempfile.NamedTemporaryFile() as file:
        file.writelines([os.urandom(MIB)] * 1024)
        file.flush()
        os.fsync(file.fileno())
        for _ in range(5):
            reading = timed(lambda: np.fromfile(file.name, np.uint8))[0]
            loading, view = timed(lambda: numapool.shared(file.name))
            with view, new_process() as other:
                turns.append((reading, loading, *other.submit(attach_and_read, file.name).result()))
    medians = [statistics.median(it) for it in zip(*turns, strict=True)]
    names = ["`np.fromfile`", "Loading", "Attaching", "Then touching every page"]
    print("| 1 GiB in the page cache | Time | Of loading |\n|---|---|---|")
    for name, seconds in zip(names, medians, strict=True):
        print(f"| {name} | {1000 * seconds:,.1f} ms | {seconds / medians[1]:.2%} |")


if __name__ == "__main__":
    parts = {"arrays": arrays, "attach": attach}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
