"""The child processes in which everything is measured."""

import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from harness.engines import TRANSFORMER_VARIABLE

BENCHMARKS = Path(__file__).resolve().parents[1]
THREAD_VARIABLES = [
    "NGRAPH_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
]


class WorkerError(Exception):
    """A child process raised an exception or died."""


@dataclass(frozen=True)
class Launcher:
    """Starts Python with a set number of threads. Without `cache`, the kernel cache is empty."""

    scratch: Path
    threads: int
    transformer: str | None
    cache: Path | None = None

    def start(self, *arguments: str | Path, **options: Any) -> subprocess.Popen[str]:
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        environment["NGRAPH_CACHE_DIR"] = str(self.cache or tempfile.mkdtemp(dir=self.scratch))
        environment["JAX_PLATFORMS"] = "cpu"
        # A pool of compiler processes might still be starting while PyTorch is timed.
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        environment[TRANSFORMER_VARIABLE] = self.transformer or ""
        environment.pop("NGRAPH_VERIFY", None)
        # An installed package has its bytecode, and so must this checkout.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        # In the checkout's root, PyTorch would take `transformers/` for Hugging Face's package.
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )

    def output_of(self, *arguments: str | Path) -> str:
        with self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode:
            raise WorkerError(f"its process ended with status {process.returncode}\n{errors}")
        return output


class Worker:
    """An engine's long-lived process. Between requests it is suspended, so it cannot spin."""

    def __init__(self, engine: str, launcher: Launcher) -> None:
        self.engine = engine
        self._launcher = launcher
        self._process: subprocess.Popen[str] | None = None

    def request(self, method: str, *arguments: object) -> Any:
        """Call a method of the process's `Session`."""
        process = self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            answer, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise WorkerError(f"{self.engine} died with status {process.returncode}") from None
        os.killpg(process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if error:
            raise WorkerError(f"{self.engine} failed\n{error}")
        return answer

    def close(self) -> None:
        if self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._process = None

    def _start(self) -> subprocess.Popen[str]:
        self._connection, theirs = Pipe()
        with theirs:
            # In a group of its own, signals also reach the compilers that an engine starts.
            self._process = self._launcher.start(
                BENCHMARKS / "worker.py",
                self.engine,
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        return self._process
