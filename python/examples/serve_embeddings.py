"""Serves all-MiniLM-L6-v2 from four worker processes, on one copy of its weights for each node.

    pip install ./python sentence-transformers
    python python/examples/serve_embeddings.py

It compares the embeddings with those of the plain way, and has the kernel count the copies.
"""

import multiprocessing
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import numapool

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORKERS = 4
REQUESTS = [
    ["Memory is faster when it is near.", "Each socket has a controller of its own."],
    ["The kettle is on."],
    ["Four workers read one copy of the weights.", "Nobody can change it.", "Grüße aus Köln"],
    ["Where do the pages go when the last worker exits?"],
]

# Each worker's own.
model: Any = None
everyone: Any = None


class Answer(NamedTuple):
    embeddings: Any
    pid: int
    node: int
    weights_by_node: dict[int, int]


def load_plainly() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MODEL, device="cpu")


def start_worker(spread: Callable[[], None], weights: str, barrier: Any) -> None:
    global model, everyone
    # First, so that PyTorch's threads start on this worker's node.
    spread()
    import torch

    model, everyone = load_plainly(), barrier
    # PyTorch has no read-only tensors, and warns of that. Inference never writes to these.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        shared = {
            name: torch.from_numpy(it) for name, it in numapool.load_safetensors(weights).items()
        }
    # With `assign`, the model drops its own weights and keeps these very tensors.
    missing = model[0].auto_model.load_state_dict(shared, assign=True, strict=False).missing_keys
    assert not missing, missing


def embed(sentences: list[str]) -> Answer:
    embeddings = model.encode(sentences)
    # Only so that each of the four requests goes to another worker.
    everyone.wait()
    by_node = sum((Counter(numapool.where(it)) for it in model.parameters()), Counter[int]())
    return Answer(embeddings, os.getpid(), numapool.local_node(), dict(by_node))


def share_of_copies(pid: int) -> tuple[int, int]:
    """The bytes of shared copies that a process has read, and its proportional share of them."""
    sizes, is_copy = Counter[str](), False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        field, *rest = line.split()
        if not field.endswith(":"):
            is_copy = "/memfd:numapool-replica:" in line
        elif is_copy and field in ("Rss:", "Pss:"):
            sizes[field] += int(rest[0]) * 1024
    return sizes["Rss:"], sizes["Pss:"]


def main() -> None:
    from huggingface_hub import hf_hub_download

    plain = load_plainly()
    weights = hf_hub_download(MODEL, "model.safetensors")
    context = multiprocessing.get_context("spawn")
    arguments = (numapool.spread(), weights, context.Barrier(WORKERS))
    with ProcessPoolExecutor(WORKERS, context, start_worker, arguments) as pool:
        answers = list(pool.map(embed, REQUESTS))
        shares = [share_of_copies(answer.pid) for answer in answers]

    size, held, difference = os.path.getsize(weights), Counter[int](), 0.0
    for request, answer, (read, share) in zip(REQUESTS, answers, shares, strict=True):
        nodes = list(answer.weights_by_node)
        print(f"worker {answer.pid} on node {answer.node} reads {read:,} shared bytes on {nodes}")
        held[answer.node] += share
        difference = max(difference, np.abs(answer.embeddings - plain.encode(request)).max())
    for node, total in sorted(held.items()):
        print(f"node {node} holds {total / size:.2f} copies of the weights' {size:,} bytes")
    print(f"the embeddings differ from the plain way's by at most {difference:g}")

    is_local = all(list(answer.weights_by_node) == [answer.node] for answer in answers)
    if not is_local or difference > 1e-6 or any(abs(it / size - 1) > 0.01 for it in held.values()):
        sys.exit("that is not as it should be")


if __name__ == "__main__":
    main()
