"""Files that all of a user's processes share, with one copy on each node."""

import math
import os
import weakref
from typing import BinaryIO, SupportsIndex

from . import _native
from ._arguments import named_or_local_node, seconds

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# Those that this process has mapped, by id.
replicas: weakref.WeakValueDictionary[int, _native.Replica] = weakref.WeakValueDictionary()


def open_at_once(path: Path) -> BinaryIO:
    """Raises Python's usual errors for a path, and does not wait for the writer of a pipe."""
    flags = os.O_NONBLOCK | os.O_NOCTTY
    return open(os.fspath(path), "rb", opener=lambda name, mode: os.open(name, mode | flags))


def shared(
    path: Path,
    *,
    node: SupportsIndex | None = None,
    device: str | None = None,
    or_nearest: bool = False,
    timeout: float | None = None,
) -> memoryview:
    """A file's bytes, read-only, in the one copy that this user's processes have on a node.

    That is `node`, or the node of `device`, or else the nearest. The first process to ask makes the
    copy while the others wait, and it goes with the last view of it in any process.

    A node without room raises `OutOfMemoryError`, or with `or_nearest` gives the nearest copy.
    Waiting or loading for more than `timeout` seconds raises `TimeoutError`.
    """
    timeout = math.inf if timeout is None else seconds("timeout", timeout)
    node = named_or_local_node(node, device)
    open_at_once(path).close()
    replica = _native.Replica(os.fsdecode(path), node, bool(or_nearest), timeout)
    replicas[id(replica)] = replica
    return memoryview(replica)
