import json
import multiprocessing
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import HANG, MIB, python

import numapool

COMMAND = Path(sysconfig.get_path("scripts")) / "numapool"


def command(*arguments: object) -> str:
    return subprocess.check_output([COMMAND, *map(str, arguments)], text=True, timeout=HANG)


def test_the_topology_is_the_kernels() -> None:
    nodes = numapool.topology()
    assert {cpu for node in nodes for cpu in node["allowed_cpus"]} == os.sched_getaffinity(0)
    assert all(node["distances"].get(node["id"], 10) == 10 for node in nodes)
    usable = [node["id"] for node in nodes if node["memory_usable"]]
    assert [row["id"] for row in numapool.stats()] == usable
    assert numapool.local_node() in usable
    rows = [nodes[0], numapool.stats()[0], numapool.Account("").stats()]
    assert tuple(map(frozenset, rows)) == (
        numapool.Node.__required_keys__,
        numapool.NodeStats.__required_keys__,
        numapool.AccountStats.__required_keys__,
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_spread_works_with_every_kind_of_pool(method: str) -> None:
    node = next(node for node in reversed(numapool.topology()) if node["allowed_cpus"])
    context, spread = multiprocessing.get_context(method), numapool.spread([node["id"]])
    cpus = set(node["allowed_cpus"])
    with context.Pool(1, spread) as pool:
        assert pool.apply_async(os.sched_getaffinity, [0]).get(HANG) == cpus
    for executor in [ProcessPoolExecutor(1, context, spread), ThreadPoolExecutor(1, "", spread)]:
        with executor:
            assert executor.submit(os.sched_getaffinity, 0).result(HANG) == cpus


def test_bad_nodes_are_refused_before_any_worker_starts() -> None:
    for nodes in [[], [999]]:
        with pytest.raises(ValueError, match="choose among"):
            numapool.spread(nodes)
    with pytest.raises(ValueError, match="999"):
        numapool.pin(999)


def test_the_command_sees_arrays_and_shared_memory(node: int, weights: Path) -> None:
    def shared_bytes() -> int:
        nodes = json.loads(command("where", os.getpid(), "--json"))["nodes"]
        return sum(it["shared_bytes"] for it in nodes)

    _array = numapool.zeros(MIB, node=node)
    nodes = json.loads(command("stat", os.getpid(), "--json"))["nodes"]
    assert abs(next(it["live_bytes"] for it in nodes if it["id"] == node) - 8 * MIB) < MIB
    before = shared_bytes()
    view = numapool.shared(weights)
    assert np.frombuffer(view, np.uint8).max() == 255
    assert 4 * MIB <= shared_bytes() - before < 5 * MIB


def test_the_wheel_is_the_whole_set_up_for_run() -> None:
    code = "import numapool; print(numapool.zeros(2**20).sum(), open('/proc/self/maps').read())"
    output = command("run", "--", sys.executable, "-c", code)
    assert output.startswith("0.0 ")
    assert str(Path(sys.prefix).resolve() / "lib" / "libnumapool.so") in output
    assert command("--version").split() == ["numapool", numapool.__version__]


def test_nothing_needs_hwloc() -> None:
    for file in [COMMAND, numapool._native.__file__]:
        libraries = subprocess.check_output(["ldd", str(file)], text=True)
        assert "libc.so" in libraries
        assert "hwloc" not in libraries


@pytest.mark.parametrize("page", ["docs/python.md", "python/README.md"])
def test_the_guides_examples_run(page: str) -> None:
    text = (Path(__file__).parents[2] / page).read_text()
    assert "live_bytes" in python("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
