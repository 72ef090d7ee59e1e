"""Runs one case in one engine, in a new process. Prints its times and its memory as JSON."""

import importlib
import json
import sys
from pathlib import Path
from time import perf_counter

from harness.engines import ENGINES, OURS
from harness.memory import own_memory
from harness.workload import Case, Step

# All that counts as an engine's import. ngraph_ir would load LLVM on first use.
MODULES = {
    OURS: ["ngraph_ir.language", "ngraph_ir.transformers.cpu.building"],
    "jax": ["jax", "jax.numpy"],
}
LATER_CALLS = 3


def _call(step: Step) -> None:
    output = step.run()
    if step.wait:
        step.wait(output)


def measure(engine: str, case: Case) -> dict[str, float]:
    started = perf_counter()
    for module in MODULES.get(engine, [engine]):
        importlib.import_module(module)
    import_seconds = perf_counter() - started
    imported, mapped = own_memory("VmRSS"), own_memory("RssFile")

    ENGINES[engine].reset()
    data = case.make_data()
    started = perf_counter()
    step = case.build(ENGINES[engine].builder, data)
    _call(step)
    seconds = perf_counter() - started

    for _ in range(LATER_CALLS):
        _call(step)
    return {
        "import_seconds": import_seconds,
        "seconds": seconds,
        "import_bytes": imported,
        "peak_bytes": own_memory("VmHWM") - imported - step.copied_bytes,
        "code_bytes": own_memory("RssFile") - mapped,
    }


if __name__ == "__main__":
    engine, path, size, length = sys.argv[1:]
    print(json.dumps(measure(engine, Case(Path(path), size, json.loads(length)))))
