"""Arrays on a node."""

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arguments import named_node, named_or_local_node, node_id, seconds


def on_node(
    node: SupportsIndex | None = None,
    *,
    device: str | None = None,
    wait: float = 0,
    spill: bool = False,
) -> _native.NodeScope:
    """A `with` block inside which every array that NumPy makes is on one node.

    That is `node`, or the node of a `device` such as `"gpu:0"`, or else the nearest. The block
    holds for the thread or asyncio task that enters it, and its arrays outlive it.

    An array that does not fit waits up to `wait` seconds for room, or with `spill` goes to the
    nearest node that has some. Failing that, `OutOfMemoryError` leaves the block.
    """
    wait = seconds("wait", wait)
    if wait and spill:
        raise ValueError("an array can wait or spill, not both")
    return _native.node_scope(named_or_local_node(node, device), wait, bool(spill), False)


def empty(
    shape: SupportsIndex | Sequence[SupportsIndex],
    dtype: DTypeLike = float,
    order: Literal["C", "F"] = "C",
    *,
    node: SupportsIndex | None = None,
    device: str | None = None,
) -> NDArray[Any]:
    """As `numpy.empty`, on `node` or on the node of `device`.

    With neither, it is on the node of the enclosing `on_node`, or else on the nearest.
    """
    with _native.node_scope(named_node(node, device), 0, False, True):
        return np.empty(shape, dtype, order)


def zeros(
    shape: SupportsIndex | Sequence[SupportsIndex],
    dtype: DTypeLike = float,
    order: Literal["C", "F"] = "C",
    *,
    node: SupportsIndex | None = None,
    device: str | None = None,
) -> NDArray[Any]:
    """As `numpy.zeros`, and placed as by `empty`."""
    with _native.node_scope(named_node(node, device), 0, False, True):
        return np.zeros(shape, dtype, order)


def set_limit(node: SupportsIndex, limit: SupportsIndex | str | None) -> None:
    """Limits what this process holds on a node: bytes, `"8G"`, `"50%"` of the node, or `None`."""
    _native.set_limit(node_id(node), limit)
