"""Asks the kernel where an array is."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._shared import replicas


def _view_of(array: object) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "__dlpack__") and hasattr(array, "detach"):
        # PyTorch exports no tensor that has a gradient.
        array = array.detach()
    if hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    try:
        return np.asarray(memoryview(array))  # type: ignore[arg-type]
    except TypeError:
        kind = type(array).__name__
        raise TypeError(f"where() takes an array, a CPU tensor or a buffer, not {kind}") from None


def _span_of(array: NDArray[Any]) -> range:
    """The addresses from its lowest byte to its highest."""
    first = array.__array_interface__["data"][0]
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(it, 0) for it in reaches), sum(max(it, 0) for it in reaches)
    return range(first + below, first + above + array.itemsize)


def _map_shared_pages(span: range) -> None:
    """The kernel names a shared page's node only to a process that has read it."""
    for reference in replicas.valuerefs():
        if (replica := reference()) is not None:
            whole = np.frombuffer(memoryview(replica), np.uint8)
            if span.start in (addresses := _span_of(whole)):
                start, stop = span.start - addresses.start, span.stop - addresses.start
                whole[start - start % mmap.PAGESIZE : stop : mmap.PAGESIZE].sum()


def where(array: object) -> dict[int, int]:
    """The bytes of the pages under an array, a CPU tensor or a buffer, by node, from the kernel.

    Pages that have no memory yet are left out. Default Docker denies the question, with
    `PermissionError`, though not the placement.
    """
    view = _view_of(array)
    if view.nbytes == 0:
        return {}
    span = _span_of(view)
    _map_shared_pages(span)
    pages = _native.placement(span.start, len(span))
    return {node: count * mmap.PAGESIZE for node, count in pages.items()}
