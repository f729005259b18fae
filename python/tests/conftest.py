import gc
from collections.abc import Iterator
from pathlib import Path

import pytest

import numapool


@pytest.fixture
def node() -> Iterator[int]:
    """A node with no array on it, whose limit is lifted afterwards."""
    node = numapool.stats()[-1]["id"]
    gc.collect()
    numapool.trim()
    numapool.reset_peaks()
    yield node
    numapool.set_limit(node, None)


@pytest.fixture
def weights(tmp_path: Path) -> Path:
    """A file of 4 MiB."""
    path = tmp_path / "weights"
    path.write_bytes(bytes(range(256)) * 2**14)
    return path
