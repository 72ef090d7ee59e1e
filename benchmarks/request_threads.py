"""Serves MiniLM from several threads: `request_threads.py ENGINE`. Prints its figures as JSON."""

import json
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter

import numpy as np

from harness import pretrained
from harness.engines import OURS

ROUNDS, REQUESTS, TOKENS = 9, 40, 64


def rate(request: Callable[[], object], threads: int) -> float:
    """Requests per second."""
    with ThreadPoolExecutor(threads) as pool:
        started = perf_counter()
        list(pool.map(lambda _: [request() for _ in range(REQUESTS)], range(threads)))
        return threads * REQUESTS / (perf_counter() - started)


def latencies(request: Callable[[], object], meanwhile: Callable[[], object]) -> list[float]:
    other, found = threading.Thread(target=meanwhile), []
    other.start()
    while other.is_alive():
        started = perf_counter()
        request()
        found.append(perf_counter() - started)
    return found


def measure(engine: str) -> dict[str, float]:
    load = pretrained.ngraph_ir_model if engine == OURS else pretrained.onnxruntime_model
    path, rng = pretrained.model_path("minilm"), np.random.default_rng(0)
    model, arrays = load(path), pretrained.sentences(rng, 1, TOKENS)

    def request() -> object:
        return model(arrays)

    def compile() -> None:
        """Feeding an inner tensor needs a new translation of the same model, and a new program."""
        if engine == OURS:
            hidden = rng.standard_normal((1, TOKENS, 384), np.float32)
            model(arrays | {"/embeddings/LayerNorm/Add_1_output_0": hidden})
        else:
            load(path)(arrays)

    rate(request, 2)
    rounds = [(rate(request, 1), rate(request, 2)) for _ in range(ROUNDS)]
    beside = latencies(request, compile)
    return {
        "gain": median(two / one for one, two in rounds),
        "one": median(one for one, _ in rounds),
        "two": median(two for _, two in rounds),
        "median_beside": median(beside),
        "longest_beside": max(beside),
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
