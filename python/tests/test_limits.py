import asyncio
import math
import os
import pickle
import signal
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from support import HANG, MIB, figures, live, wait_until

import numapool


def fill(node: int) -> list[Any]:
    numapool.set_limit(node, "16M")
    return [numapool.empty(12 * MIB, "u1", node=node)]


def once_it_waits(node: int, act: Callable[[], object]) -> threading.Thread:
    """The thread can act only if the waiter has released the GIL."""

    def watch() -> None:
        wait_until(lambda: figures(node)["waiters"])
        act()

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def test_a_refusal_names_its_cause(node: int) -> None:
    ballast = fill(node)
    assert figures(node)["limit_bytes"] == 16 * MIB
    with pytest.raises(MemoryError, match=f"on node {node}.*limit is reached") as raised:
        numapool.zeros(MIB, node=node)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.cause, error.node, error.requested_bytes) == ("limit", node, 8 * MIB)
    with pytest.raises(numapool.OutOfMemoryError), numapool.on_node(node):
        ballast[0] + 1
    numapool.set_limit(node, None)
    numapool.zeros(MIB, node=node)


def test_inside_a_block_the_cause_can_be_asked_for(node: int) -> None:
    (array,) = fill(node)
    array.fill(7)
    with numapool.on_node(node), pytest.raises(MemoryError):
        array.resize(20 * MIB, refcheck=False)
    assert "never fit" in str(numapool.last_refusal())
    assert (array.size, array.min()) == (12 * MIB, 7)
    # Neither is blamed on a later error.
    with pytest.raises(MemoryError, match="another"), numapool.on_node(node):
        raise MemoryError("another")


def test_a_waiter_gets_memory_that_another_thread_frees(node: int) -> None:
    ballast = fill(node)
    ballast[0].fill(1)
    thread = once_it_waits(node, ballast.clear)
    with numapool.on_node(node, wait=HANG):
        assert not np.zeros(MIB).any()
    thread.join()


def test_a_wait_ends(node: int) -> None:
    _ballast = fill(node)
    with pytest.raises(MemoryError, match="waited"), numapool.on_node(node, wait=0.05):
        np.empty(MIB)


def test_ctrl_c_ends_a_wait_even_where_memory_errors_are_caught(node: int) -> None:
    def keep_trying() -> None:
        with numapool.on_node(node, wait=math.inf):
            while True:
                with pytest.raises(MemoryError):
                    np.empty(MIB)

    _ballast = fill(node)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = once_it_waits(node, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        keep_trying()
    thread.join()
    signal.signal(signal.SIGINT, earlier)
    assert (np.empty(MIB).size, figures(node)["waiters"], live(node)) == (MIB, 0, 12 * MIB)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda node: numapool.set_limit(node, "lots"), ValueError),
        (lambda node: numapool.set_limit(node, -1), ValueError),
        (lambda node: numapool.set_limit(node, 0.5), TypeError),  # type: ignore[arg-type]
        (lambda node: numapool.set_limit(999, None), ValueError),
        (lambda node: numapool.on_node(node, wait=math.nan), ValueError),
        (lambda node: numapool.on_node(node, wait=1, spill=True), ValueError),
        (lambda node: numapool.Account("a", limit="50%"), ValueError),
        (lambda node: numapool.Account("a", limit=True), TypeError),
    ],
)
def test_bad_settings(node: int, call: Callable[[int], object], error: type[Exception]) -> None:
    with pytest.raises(error):
        call(node)


def test_an_account_counts_limits_and_stops(node: int) -> None:
    tenant = numapool.Account("tenant", limit="20 MiB")
    with numapool.on_node(node), numapool.Account("request", parent=tenant) as request:
        arrays = [np.ones(MIB), numapool.empty(MIB, node=node)]
        with pytest.raises(numapool.OutOfMemoryError, match="account's limit") as raised:
            numapool.empty(MIB)
    assert raised.value.cause == "account"
    assert tenant.stats()["live_bytes_by_node"] == {node: 16 * MIB}
    arrays.clear()
    assert (request.stats()["live_bytes"], request.stats()["peak_bytes"] // MIB) == (0, 16)
    assert (tenant.name, tenant.limit_bytes, request.limit_bytes) == ("tenant", 20 * MIB, None)
    tenant.stop()
    with pytest.raises(numapool.OutOfMemoryError), request:
        np.ones(MIB)


def test_tasks_that_share_a_thread_keep_their_own_accounts() -> None:
    server = numapool.Account("server")

    async def serve(size: int) -> tuple[int, Any]:
        arrays = []
        with server:
            with numapool.Account(f"request {size}") as request:
                for _ in range(3):
                    await asyncio.sleep(0)
                    arrays.append(np.empty(size * MIB, "u1"))
            arrays.append(await asyncio.to_thread(lambda: np.empty(MIB, "u1")))
        arrays.append(np.empty(MIB, "u1"))
        return request.stats()["live_bytes"] // MIB, arrays

    async def main() -> list[tuple[int, Any]]:
        return await asyncio.gather(*map(serve, [1, 2, 4]))

    served = asyncio.run(main())
    assert ([size for size, _ in served], server.stats()["live_bytes"]) == ([3, 6, 12], 3 * MIB)
