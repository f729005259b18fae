"""NumPy arrays on a chosen NUMA node, and one copy of a file on each node for all processes.

The guide is `docs/python.md` in numapool's source.
"""

from . import _native
from ._arrays import empty, on_node, set_limit, zeros
from ._native import (
    Account,
    NodeScope,
    OutOfMemoryError,
    last_refusal,
    local_node,
    reset_peaks,
    stats,
    topology,
    trim,
)
from ._placement import where
from ._safetensors import load_safetensors
from ._shared import shared
from ._types import AccountStats, Node, NodeStats
from ._workers import pin, spread

__version__: str = _native.VERSION

__all__ = [
    "Account",
    "AccountStats",
    "Node",
    "NodeScope",
    "NodeStats",
    "OutOfMemoryError",
    "empty",
    "last_refusal",
    "load_safetensors",
    "local_node",
    "on_node",
    "pin",
    "reset_peaks",
    "set_limit",
    "shared",
    "spread",
    "stats",
    "topology",
    "trim",
    "where",
    "zeros",
]
