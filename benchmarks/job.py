"""Does one whole job in one engine: `job.py JOB ENGINE DATA RESULTS`.

Prints its times, by the clock that all processes share, and its peak memory, as JSON.
"""

import json
import os
import pickle
import sys
from pathlib import Path
from time import monotonic

import numpy as np

from harness.engines import ENGINES, PEER_CACHE_VARIABLE
from harness.memory import own_memory
from harness.workload import load_file


def main(job: str, engine: str, data: str, results_file: str) -> None:
    os.environ[PEER_CACHE_VARIABLE] = os.environ["NGRAPH_CACHE_DIR"]
    work = load_file(Path(job))[ENGINES[engine].builder](*pickle.loads(Path(data).read_bytes()))
    results = [next(work)]
    first = last = monotonic()
    # The clock is read before the engine is torn down.
    for result in work:
        results.append(result)
        last = monotonic()
    print(json.dumps({"first": first, "last": last, "peak_bytes": own_memory("VmHWM")}))
    np.savez(results_file, **{f"call {index}": result for index, result in enumerate(results)})


if __name__ == "__main__":
    main(*sys.argv[1:])
