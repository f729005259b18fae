"""Checks the arguments that several functions take."""

import numbers
import operator
from typing import SupportsIndex

from . import _native


def node_id(node: SupportsIndex) -> int:
    if isinstance(node, bool) or not isinstance(node, SupportsIndex):
        hint = "; name a device with device=" if isinstance(node, str) else ""
        raise TypeError(f"a node is an integer, not {node!r}{hint}")
    number = operator.index(node)
    if not 0 <= number < 2**32:
        raise ValueError(f"there is no node {number}; numapool.topology() lists the nodes")
    return number


def named_node(node: SupportsIndex | None, device: str | None) -> int | None:
    """The node that either argument names, if one does."""
    if device is None:
        return None if node is None else node_id(node)
    if node is not None:
        raise TypeError("give a node or a device, not both")
    if not isinstance(device, str):
        raise TypeError(f"a device is text such as 'gpu:0' or 'eth0', not {device!r}")
    return _native.node_of(device)


def named_or_local_node(node: SupportsIndex | None, device: str | None) -> int:
    named = named_node(node, device)
    return _native.local_node() if named is None else named


def seconds(name: str, time: float) -> float:
    if isinstance(time, bool) or not isinstance(time, numbers.Real):
        raise TypeError(f"{name} is a number of seconds, not {time!r}")
    if not float(time) >= 0:
        raise ValueError(f"{name} must be 0 seconds or more, not {time!r}")
    return float(time)
