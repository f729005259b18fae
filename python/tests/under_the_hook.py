"""A pytest plugin that runs any suite inside `on_node`, for `scripts/test-python numpy`."""

from collections.abc import Generator

import pytest

import numapool


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main() -> Generator[None, int, int]:
    with numapool.on_node():
        status = yield
    arrays = sum(node["allocations"] for node in numapool.stats())
    print(f"{arrays:,} arrays came from numapool")
    return status or int(arrays == 0)
