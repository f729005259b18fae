import asyncio
import gc
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from support import MIB, figures, in_child, live, python

import numapool


def is_placed_here() -> bool:
    """Whether an array that is made now comes from numapool."""
    before = sum(node["allocations"] for node in numapool.stats())
    np.empty(10)
    return sum(node["allocations"] for node in numapool.stats()) > before


@pytest.mark.parametrize("shape", [(), 0, 5, (3, 0), [2, 3], (np.int64(700), 1000)])
@pytest.mark.parametrize("dtype", [float, "f2", ">i4", "U3", "M8[s]", object, "u1,f8"])
def test_zeros_agrees_with_numpy_on_reused_memory(node: int, shape: Any, dtype: Any) -> None:
    expected = np.zeros(shape, dtype, "F")
    numapool.empty(expected.nbytes, "u1", node=node).fill(0xFF)
    array = numapool.zeros(shape, dtype, "F", node=node)
    assert (type(array), array.dtype, array.flags) == (np.ndarray, expected.dtype, expected.flags)
    assert np.array_equal(array, expected)


def test_an_array_is_counted_until_its_last_view_goes(node: int) -> None:
    array = numapool.zeros(8 * MIB, np.uint8, device=f"node:{node}")
    assert (set(numapool.where(array)), array.ctypes.data % 64) == ({node}, 0)
    view = np.from_dlpack(array[5:])
    del array
    assert live(node) == 8 * MIB
    del view
    after = figures(node)
    assert (after["live_bytes"], after["peak_bytes"]) == (0, 8 * MIB)
    assert numapool.trim() >= 8 * MIB > figures(node)["held_bytes"]


def test_a_block_takes_every_array_made_inside_it_and_no_other(node: int) -> None:
    outside = np.ones(MIB)
    with numapool.on_node(node):
        made = [outside + 1, outside.copy(), np.arange(MIB), np.zeros(MIB), np.sort(outside)]
        outside.resize(2 * MIB, refcheck=False)
        with ThreadPoolExecutor() as threads:
            assert not threads.submit(is_placed_here).result()
    assert live(node) == sum(array.nbytes for array in made)
    assert not is_placed_here()


def test_resizing_keeps_the_contents_and_the_node(node: int) -> None:
    with numapool.on_node(node):
        array = np.fromiter(iter(range(1000)), np.int64)
    for length in [1001, 3 * MIB, 5 * MIB, 1000]:
        array.resize(length, refcheck=False)
        assert np.array_equal(array[:1000], np.arange(1000))
        assert array.nbytes <= live(node) <= 1.25 * array.nbytes


def test_blocks_nest_are_reusable_and_end_with_an_exception(node: int) -> None:
    block = numapool.on_node(node)
    with block:
        with pytest.raises(KeyError), block, numapool.on_node():
            raise KeyError
        assert is_placed_here()
    assert not is_placed_here()


def test_a_suspended_generator_does_not_keep_an_outer_block_open(node: int) -> None:
    def batches() -> Iterator[None]:
        with numapool.on_node(node):
            yield

    with numapool.on_node(node):
        generator = batches()
        next(generator)
    assert not is_placed_here()
    list(generator)
    assert not is_placed_here()


def test_a_generators_end_leaves_a_later_block_in_force(node: int) -> None:
    def batches() -> Iterator[None]:
        with numapool.on_node(node):
            yield

    generator = batches()
    next(generator)
    with numapool.Account("request", limit="1M"):
        list(generator)
        with pytest.raises(MemoryError):
            np.ones(8 * MIB, np.uint8)
    assert not is_placed_here()


def test_no_other_thread_sees_an_array_between_its_old_data_and_its_new(node: int) -> None:
    code = f"""
import threading, time
array = np.ones(5 << 20)
state, is_done = array.astype(">f8").__reduce__()[2], threading.Event()
def read():
    while not is_done.is_set():
        array[-1], time.sleep(0)
threading.Thread(target=read).start()
with numapool.on_node({node}):
    for _ in range(4):
        array.__setstate__(state)
is_done.set()
print(array[-1])"""
    assert python(code) == "1.0"


def test_a_block_follows_its_asyncio_task(node: int) -> None:
    async def main() -> list[bool]:
        both, block = asyncio.Barrier(2), numapool.on_node(node)

        async def look() -> bool:
            await both.wait()
            seen = is_placed_here()
            await both.wait()
            return seen

        async def look_inside() -> bool:
            with block:
                return await look()

        return list(await asyncio.gather(look_inside(), look()))

    assert asyncio.run(main()) == [True, False]


def test_arrays_outlive_their_block_their_thread_and_a_fork(node: int) -> None:
    def make() -> Any:
        with numapool.Account("brief"), numapool.on_node(node):
            return np.arange(MIB)

    with ThreadPoolExecutor() as threads:
        arrays = [threads.submit(make).result()]
    gc.collect()

    def in_the_child() -> bool:
        is_intact = np.array_equal(arrays[0], make())
        arrays.pop().fill(0)
        return is_intact and live(node) == 0

    assert in_child(in_the_child)
    assert np.array_equal(pickle.loads(pickle.dumps(arrays[0])), np.arange(MIB))


def test_the_interpreter_can_end_with_arrays_and_blocks_open() -> None:
    code = "numapool.on_node().__enter__(); sys.kept = np.ones(2**22); print(sys.kept.sum())"
    assert python(code) == str(float(2**22))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"shape": -1}, ValueError, "negative"),
        ({"shape": 1.5}, TypeError, "integer"),
        ({"shape": (2**40, 2**40)}, ValueError, "too big"),
        ({"shape": 2**50}, numapool.OutOfMemoryError, "can never fit"),
        ({"dtype": "no such type"}, TypeError, "not understood"),
        ({"node": 999}, ValueError, "999"),
        ({"node": -1}, ValueError, "no node -1"),
        ({"node": 2**70}, ValueError, "no node"),
        ({"node": 0.0}, TypeError, "integer"),
        ({"node": True}, TypeError, "integer"),
        ({"node": "gpu:0"}, TypeError, "device="),
        ({"device": "gpu:999"}, ValueError, "gpu:999"),
        ({"device": 0}, TypeError, "text"),
        ({"node": 0, "device": "node:0"}, TypeError, "not both"),
    ],
)
def test_bad_arguments(arguments: dict[str, Any], error: type[Exception], words: str) -> None:
    for make in [numapool.empty, numapool.zeros]:
        with pytest.raises(error, match=words):
            make(**{"shape": 1, **arguments})
    assert not is_placed_here()


def test_where_takes_views_and_buffers(node: int) -> None:
    array = numapool.zeros((1024, 1024), node=node)
    whole = numapool.where(array)
    assert 8 * MIB <= whole[node] < 9 * MIB
    assert numapool.where(array[::-1].T) == numapool.where(array.data) == whole
    assert numapool.where(array[:0]) == numapool.where(b"") == {}
    assert numapool.where(array[:512])[node] < 5 * MIB
    with pytest.raises(TypeError, match="not list"):
        numapool.where([1])
