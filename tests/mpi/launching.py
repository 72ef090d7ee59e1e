"""Starts the ranks of a job on this machine. They use no network but the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
# MPICH then treats the ranks as if each had a host of its own.
WITHOUT_SHARED_MEMORY = {"MPIR_CVAR_NOLOCAL": "1"}


def launch(ranks, scenario, *arguments, time_out=120, **environment):
    """Runs a function of `scenarios` on every rank. Gives the exit status and all the output."""
    command = [Path(sys.executable).with_name("mpiexec"), "-n", ranks]
    command += ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    command += [sys.executable, "-m", "mpi.scenarios", scenario, *arguments]
    with subprocess.Popen(
        list(map(str, command)),
        cwd=TESTS,
        env={**os.environ, **LOOPBACK, "OPENBLAS_NUM_THREADS": "1", **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=time_out)
        except subprocess.TimeoutExpired:
            job.terminate()  # The launcher passes it on to the ranks.
            raise
    return job.returncode, output


def succeed(ranks, scenario, *arguments, **environment):
    status, output = launch(ranks, scenario, *arguments, **environment)
    assert status == 0, output
    assert output.count("finished") == ranks, output
    assert "ngraph_ir:" not in output, output
    return output
