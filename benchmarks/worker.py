"""The process of one engine. It answers requests from `harness.processes.Worker`."""

import gc
import sys
import time
import traceback
from multiprocessing.connection import Connection

import numpy as np

from harness.engines import ENGINES, Engine
from harness.workload import Case, Results, Step

# The second call shows that the first one's updates are used.
CHECKED_CALLS = 2
# The part of a turn that is run first, untimed, to wake threads and fill the caches.
WARM_UP = 0.3


class Session:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.step: Step | None = None
        self.calls = 1
        self.waits_each_call = False

    def prepare(self, case: Case) -> Results:
        """Build and compile a case, and give its results."""
        self.step = None
        self.engine.reset()
        gc.collect()
        with self.engine.placing():
            self.step = step = case.build(self.engine.builder, case.make_data())
        for _ in range(CHECKED_CALLS):
            output = step.run()
        return {name: np.array(value) for name, value in step.results(output).items()}

    def calibrate(self, seconds: float) -> None:
        """Find how many calls fill a turn, and how an asynchronous engine is faster."""
        self.calls, self.waits_each_call = 1, False
        while (per_call := self._time(self.calls)) * self.calls < seconds / 2:
            self.calls *= 2
        self.calls = max(1, round(seconds / per_call))
        if self.step and self.step.wait and self.calls > 1:
            best = {False: np.inf, True: np.inf}
            for self.waits_each_call in [False, True] * 3:
                best[self.waits_each_call] = min(best[self.waits_each_call], self.take_turn())
            self.waits_each_call = best[True] < best[False]

    def take_turn(self) -> float:
        """Seconds per call."""
        self._time(max(1, round(self.calls * WARM_UP)))
        return self._time(self.calls)

    def _time(self, calls: int) -> float:
        assert self.step is not None
        run, wait = self.step.run, self.step.wait
        started = time.perf_counter()
        if wait and self.waits_each_call:
            for _ in range(calls):
                wait(run())
        else:
            for _ in range(calls - 1):
                run()
            output = run()
            if wait:
                wait(output)
        return (time.perf_counter() - started) / calls


def serve(session: Session, connection: Connection) -> None:
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(session, method)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


if __name__ == "__main__":
    serve(Session(ENGINES[sys.argv[1]]), Connection(int(sys.argv[2])))
