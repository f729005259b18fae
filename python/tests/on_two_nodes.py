"""Proves placement by the kernel's own count. scripts/test-python runs it in the two-node guest.

It is a plain script, because an emulated machine is slow to import anything.
"""

import multiprocessing
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import numapool

MIB = 2**20
CPUS = [{0, 1}, {2, 3}]
WEIGHTS = Path("/tmp/weights")


def assert_on(node: int, array: Any) -> None:
    """By `where`, and by `numa_maps`, in which numapool has no hand."""
    found = numapool.where(array)
    assert found.keys() == {node}, found
    assert found[node] >= array.nbytes, found
    address = np.asarray(array).ctypes.data
    lines = Path("/proc/self/numa_maps").read_text().splitlines()
    line = [line for line in lines if int(line.split()[0], 16) <= address][-1]
    assert re.findall(r" N(\d+)=", line) == [str(node)], line


def shared_mib() -> list[int]:
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    texts = [Path(f"/sys/devices/system/node/node{node}/meminfo").read_text() for node in (0, 1)]
    return [int(text.split("Shmem:")[1].split()[0]) // 1024 for text in texts]


def arrays_go_to_the_node_that_is_named() -> None:
    for here, there in [(0, 1), (1, 0)]:
        numapool.pin(here)
        assert (os.sched_getaffinity(0), numapool.local_node()) == (CPUS[here], here)
        assert_on(here, numapool.zeros(MIB))
        assert_on(there, numapool.empty(MIB, node=there))
        assert_on(there, numapool.zeros(MIB, device=f"cpu:{min(CPUS[there])}"))
        with numapool.on_node(there), numapool.Account("request"):
            assert_on(there, np.ones(MIB // 4) * 2)
            with numapool.on_node(here):
                assert_on(here, np.ones(10))
            grown = numapool.zeros(10)
        grown.resize(MIB // 4, refcheck=False)
        assert_on(there, grown)


def a_full_node_refuses_or_spills() -> None:
    ballast = []
    try:
        while True:
            ballast.append(numapool.empty(MIB, node=1))
    except MemoryError as error:
        refusal = error
    assert "on node 1: the node is full" in str(refusal), refusal
    assert_on(1, ballast[-1])
    with numapool.on_node(1, spill=True):
        assert_on(0, np.zeros(4 * MIB))
    WEIGHTS.write_bytes(b"w" * 32 * MIB)
    assert_on(0, numapool.shared(WEIGHTS, node=1, or_nearest=True))
    ballast.clear()
    numapool.trim()


def serve(everyone: Any, results: Any, start: Any) -> None:
    start()
    node, view = numapool.local_node(), numapool.shared(WEIGHTS)
    assert os.sched_getaffinity(0) == CPUS[node]
    assert_on(node, view)
    results.put(node)
    everyone.wait()


def four_workers_hold_one_copy_on_each_node() -> None:
    WEIGHTS.write_bytes(b"w" * 16 * MIB)
    before, context = shared_mib(), multiprocessing.get_context("fork")
    everyone, results = context.Barrier(5), context.Queue()
    arguments = (everyone, results, numapool.spread())
    workers = [context.Process(target=serve, args=arguments, daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()

    def copies() -> list[int]:
        return [round((now - then) / 16) for now, then in zip(shared_mib(), before, strict=True)]

    assert sorted(results.get(timeout=120) for _ in workers) == [0, 0, 1, 1]
    assert copies() == [1, 1]
    for worker in workers:
        worker.kill()
        worker.join()
    assert copies() == [0, 0]


def threads_are_spread_too() -> None:
    both = threading.Barrier(2)

    def look(_: int) -> int:
        both.wait()
        return CPUS.index(os.sched_getaffinity(0))

    with ThreadPoolExecutor(2, initializer=numapool.spread()) as threads:
        assert sorted(threads.map(look, range(2))) == [0, 1]


if __name__ == "__main__":
    assert [set(node["cpus"]) for node in numapool.topology()] == CPUS, "run this in the guest"
    for check in [
        arrays_go_to_the_node_that_is_named,
        a_full_node_refuses_or_spills,
        four_workers_hold_one_copy_on_each_node,
        threads_are_spread_too,
    ]:
        check()
        print(check.__name__, "ok", flush=True)
