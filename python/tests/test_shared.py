import json
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import MIB, in_child, live, mapped_copies, python

import numapool


def test_another_process_gets_the_same_pages(node: int, weights: Path) -> None:
    view = numapool.shared(weights, node=node)
    assert view == weights.read_bytes()
    code = f"""
view = numapool.shared(sys.argv[1], node={node})
print(numapool.where(view), numapool.stats()[-1]["live_bytes"])
print(*[line.split()[4] for line in open("/proc/self/maps") if "numapool-replica" in line])"""
    assert python(code, weights).splitlines() == [f"{{{node}: {4 * MIB}}} 0", *mapped_copies()]


def test_a_copy_is_read_only_and_lasts_as_long_as_its_views(node: int, weights: Path) -> None:
    arrays = [np.frombuffer(numapool.shared(os.fsencode(weights), node=node), np.uint8)[256:]]
    weights.unlink()
    with pytest.raises(ValueError, match="WRITEABLE"):
        arrays[0].flags.writeable = True
    assert in_child(lambda: bool(arrays[0].max() == 255))
    assert (arrays[0][255], live(node)) == (255, 4 * MIB)
    arrays.clear()
    assert (mapped_copies(), live(node)) == ([], 0)


def test_the_charge_lasts_while_the_process_has_the_copy(node: int, weights: Path) -> None:
    views = [numapool.shared(weights, node=node) for _ in range(2)]
    del views[0]
    assert live(node) == 4 * MIB
    views.clear()
    assert live(node) == 0


def test_a_signal_handler_may_fork_during_the_filling(weights: Path) -> None:
    code = """
import signal
os.truncate(sys.argv[1], 256 << 20)
children = []
signal.signal(signal.SIGALRM, lambda *_: children.append(os.fork()))
signal.setitimer(signal.ITIMER_REAL, 0.01)
try:
    numapool.shared(sys.argv[1])
except Exception:
    assert children == [0]
if children == [0]:
    os._exit(0 if numapool.zeros(1 << 20).sum() == 0 else 1)
print(os.waitpid(children[0], 0)[1])"""
    assert python(code, weights) == "0"


def test_a_changed_file_is_read_again(weights: Path) -> None:
    views = []
    for contents in [b"one", b"two", b""]:
        weights.write_bytes(contents)
        views.append(numapool.shared(weights))
    assert list(map(bytes, views)) == [b"one", b"two", b""]


def test_bad_paths_and_full_nodes(node: int, weights: Path, tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for name, error in [("none", FileNotFoundError), (".", IsADirectoryError), ("pipe", OSError)]:
        for load in [numapool.shared, numapool.load_safetensors]:
            with pytest.raises((error, ValueError) if name == "pipe" else error):
                load(tmp_path / name)
    with pytest.raises(TypeError):
        numapool.shared(0)  # type: ignore[arg-type]
    numapool.set_limit(node, MIB)
    with pytest.raises(numapool.OutOfMemoryError, match="limit"):
        numapool.shared(weights, node=node)


@pytest.fixture
def being_filled(weights: Path) -> Iterator[Path]:
    """A file whose filler never finishes: this thread holds the token that says so."""
    with numapool.shared(weights):
        maps = Path("/proc/self/maps").read_text()
    key = maps[maps.index(":file:") + 1 :].split()[0]
    done = threading.Event()
    filler = threading.Thread(target=done.wait)
    filler.start()
    token = os.memfd_create(f"numapool-filling:1:{filler.native_id}:{key}")
    yield weights
    os.close(token)
    done.set()
    filler.join()


def test_a_wait_ends_at_its_timeout_or_with_ctrl_c(being_filled: Path) -> None:
    with pytest.raises(TimeoutError, match="allow longer"):
        numapool.shared(being_filled, timeout=0.05)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    # It can run only if the waiter has released the GIL.
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        numapool.shared(being_filled, timeout=60)
    timer.join()
    signal.signal(signal.SIGINT, earlier)


def test_safetensors_gives_what_was_saved_without_a_copy(node: int, tmp_path: Path) -> None:
    kinds: list[Any] = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]
    saved = {str(kind): np.arange(15).reshape(3, 5).astype(kind) for kind in kinds}
    saved |= {"scalar": np.array(1.5), "empty": np.zeros((0, 4)), "größe": np.ones(MIB)}
    save_file(saved, tmp_path / "model", {"format": "np"})
    loaded = numapool.load_safetensors(tmp_path / "model", node=node)
    assert loaded.keys() == saved.keys()
    for name, array in loaded.items():
        assert (array.dtype, array.shape) == (saved[name].dtype, saved[name].shape)
        assert (array.tobytes(), array.flags.writeable) == (saved[name].tobytes(), False)
    assert (len(mapped_copies()), set(numapool.where(loaded["größe"]))) == (1, {node})
    assert live(node) < 9 * MIB


def framed(header: bytes) -> bytes:
    return len(header).to_bytes(8, "little") + header + bytes(8)


def with_tensor(**changes: object) -> bytes:
    tensor = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **changes}
    return framed(json.dumps({"w": tensor}).encode())


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "no safetensors header"),
        (b"version 1 of a pointer to a large file", "no safetensors header"),
        (framed(b"[]"), "not a JSON object"),
        (framed(b"\xff"), "not a JSON object"),
        (framed(b"[" * 100_000), "not a JSON object"),
        (framed(b'{"w": 1}'), "'w': it lacks"),
        (with_tensor()[:-1], "cut short"),
        (with_tensor(dtype="F4"), "no NumPy equivalent"),
        (with_tensor(shape=[3]), "does not match"),
        (with_tensor(shape=[-1, -2]), "not all sizes"),
        (with_tensor(data_offsets=[-8, 0]), "not all sizes"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_malformed_safetensors(weights: Path, contents: bytes, words: str) -> None:
    weights.write_bytes(contents)
    with pytest.raises(ValueError, match=f"weights.*{words}"):
        numapool.load_safetensors(weights)
