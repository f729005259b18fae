"""Opens a safetensors file as arrays on its shared copy.

The format is the length of a JSON header in 8 little-endian bytes, that header, and then the
tensors' bytes. The `safetensors` package cannot do this job, because it copies each tensor.
"""

import importlib
import json
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ._shared import Path, open_at_once, shared

# The format's own limit.
_LONGEST_HEADER = 100_000_000

_NUMPY_TYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}
_ML_TYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}


class _Tensor(NamedTuple):
    dtype: np.dtype[Any]
    shape: list[int]
    offset: int


def _dtype(name: str) -> np.dtype[Any]:
    if name in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[name])
    if name not in _ML_TYPES:
        raise ValueError(f"its type {name!r:.80} has no NumPy equivalent")
    try:
        dtype: np.dtype[Any] = np.dtype(
            getattr(importlib.import_module("ml_dtypes"), _ML_TYPES[name])
        )
    except (ImportError, AttributeError):
        raise ImportError(f"NumPy has no {name}; run `pip install -U ml-dtypes`") from None
    return dtype


def _tensor(entry: object, data: range) -> _Tensor:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [begin, end]}:
            numbers = [*shape, begin, end]
            if len(shape) > 64 or not all(type(it) is int and 0 <= it < 2**63 for it in numbers):
                raise ValueError("its shape and offsets are not all sizes")
            dtype = _dtype(kind)
            if end - begin != math.prod(shape) * dtype.itemsize:
                raise ValueError("its shape does not match its bytes")
            if end > len(data):
                raise ValueError("it passes the end of the file, which may be cut short")
            return _Tensor(dtype, shape, data.start + begin)
    raise ValueError("it lacks a dtype, a shape or two data_offsets")


def _tensors(read: Callable[[int, int], bytes], size: int) -> dict[str, _Tensor]:
    """`read` takes a length and an offset."""
    length = int.from_bytes(read(8, 0), "little") if size >= 8 else 0
    if not 0 < length <= min(size - 8, _LONGEST_HEADER):
        raise ValueError("it has no safetensors header; check that the download is complete")
    try:
        header = json.loads(read(length, 8).decode())
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object, so it is no safetensors file")
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        try:
            tensors[name] = _tensor(entry, range(8 + length, size))
        except ValueError as error:
            raise ValueError(f"tensor {name!r:.200}: {error}") from None
    return tensors


def load_safetensors(
    path: Path,
    *,
    node: SupportsIndex | None = None,
    device: str | None = None,
    or_nearest: bool = False,
    timeout: float | None = None,
) -> dict[str, NDArray[Any]]:
    """A safetensors file's tensors, as read-only arrays on the copy that `shared` gives.

    BF16 and 8-bit floats need the `ml-dtypes` package. A malformed file raises `ValueError`.
    """

    def parse(read: Callable[[int, int], bytes], size: int) -> dict[str, _Tensor]:
        try:
            return _tensors(read, size)
        except ValueError as error:
            raise ValueError(f"cannot load {os.fsdecode(path)!r}: {error}") from None

    # First on disk, so that a wrong file is refused before it is loaded.
    with open_at_once(path) as file:
        number = file.fileno()
        parse(lambda length, start: os.pread(number, length, start), os.fstat(number).st_size)
    copy = shared(path, node=node, device=device, or_nearest=or_nearest, timeout=timeout)
    tensors = parse(lambda length, start: bytes(copy[start : start + length]), len(copy))
    return {
        name: np.frombuffer(copy, dtype, math.prod(shape), offset).reshape(shape)
        for name, (dtype, shape, offset) in tensors.items()
    }
