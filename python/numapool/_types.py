"""The keys of the dictionaries that the package returns."""

from typing import TypedDict


class Node(TypedDict):
    """One node of the machine. Ids need not start at 0 or be consecutive."""

    id: int
    cpus: list[int]
    allowed_cpus: list[int]
    """Those that this process may run on."""
    memory_bytes: int | None
    memory_usable: bool
    """Whether it has memory that this process may use."""
    distances: dict[int, int]
    """To each node, as the firmware gives them: 10 is local."""


class NodeStats(TypedDict):
    """This process's arrays on one node, and the shared copies that it has filled there."""

    id: int
    live_bytes: int
    peak_bytes: int
    held_bytes: int
    """The live bytes, and freed memory that is kept for the next array."""
    limit_bytes: int | None
    allocations: int
    failures: int
    waiters: int


class AccountStats(TypedDict):
    """An account's arrays, with those of the accounts below it."""

    live_bytes: int
    peak_bytes: int
    total_bytes: int
    allocations: int
    live_bytes_by_node: dict[int, int]
