import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numapool

MIB = 2**20
# Only a hang takes this long.
HANG = 60


def figures(node: int) -> numapool.NodeStats:
    return next(row for row in numapool.stats() if row["id"] == node)


def live(node: int) -> int:
    return figures(node)["live_bytes"]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def python(code: str, *arguments: object) -> str:
    """What another interpreter prints, once it has ended without a complaint."""
    command = [sys.executable, "-c", f"import numapool, numpy as np, os, sys\n{code}"]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, timeout=HANG)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode().strip()


def in_child(work: Callable[[], bool]) -> bool:
    if (child := os.fork()) == 0:
        has_passed = False
        try:
            has_passed = work()
        finally:
            os._exit(0 if has_passed else 1)
    return os.waitpid(child, 0)[1] == 0


def mapped_copies() -> list[str]:
    """The inode of each shared copy in this process."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split()[4] for line in lines if "/memfd:numapool-replica:" in line]
