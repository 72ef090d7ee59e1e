"""Real MPI jobs. `make test-mpi` runs these."""

import re
import time

import numpy as np
import pytest
from devices.models import MODELS, ragged_lstm, ragged_mlp
from devices.support import make

from .launching import WITHOUT_SHARED_MEMORY, launch, succeed

SECONDS_TO_END = 15


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """A file with the losses of one process."""
    path = tmp_path_factory.mktemp("mpi") / "losses.npz"
    models = [*MODELS, ragged_mlp, ragged_lstm]
    np.savez(path, **{model.__name__: model(0).losses(make("cpu"))[0] for model in models})
    return path


@pytest.mark.parametrize("ranks", [2, 3])
def test_training_follows_one_process(ranks, expected):
    print(succeed(ranks, "train", expected))


@pytest.mark.parametrize("ranks", [2, 3])
def test_ragged_batches_train_with_one_compile(ranks, expected):
    succeed(ranks, "ragged", expected)


@pytest.mark.parametrize("ranks", [2, 3])
def test_all_ranks_compile_again_when_one_must(ranks):
    succeed(ranks, "guard_of_one_rank")


def test_lengths_that_the_data_decides():
    succeed(2, "counted")


def test_ranks_must_call_at_the_same_lengths():
    status, output = launch(2, "other_lengths", time_out=60)
    assert status != 0 and "finished" not in output
    assert re.search(r"disagree: .* at the lengths \[5\], but .* at the lengths \[6\]", output)


def test_training_over_tcp(expected):
    print(succeed(2, "train", expected, "tcp", **WITHOUT_SHARED_MEMORY))


@pytest.mark.parametrize("scenario", ["random_graphs", "everyday", "feed_shards", "pieces"])
def test_three_ranks(scenario):
    succeed(3, scenario)


def test_a_signal_handler_saves_a_whole_step_and_a_forked_child_is_refused(tmp_path):
    succeed(2, "signalled", tmp_path)


def test_the_script_of_the_manual():
    succeed(2, "manual")


def test_ranks_on_one_host_share_its_cores():
    succeed(2, "share_cores")


def test_a_checkpoint_restores_under_another_count_of_ranks(tmp_path, expected):
    succeed(2, "first_steps", tmp_path)
    succeed(3, "later_steps", tmp_path, expected)


def test_comm_must_be_a_communicator():
    status, output = launch(1, "refuse_comm")
    assert status != 0 and "TypeError: comm is an mpi4py communicator" in output


BAD_INDEX = r"device '2' \(rank 2\) failed: OutOfRangeError: on device numpy2: index 9 is out of"
FAILURES = {
    "bad index": BAD_INDEX,
    "caught bad index": f"rank [01] caught DeviceError.*the MPI job cannot go on: {BAD_INDEX}",
    "exception": r"device '2' \(rank 2\) failed: RuntimeError: no data",
    "early exception": r"device '2' \(rank 2\) failed: RuntimeError: no data",
    "exception, then finalize": r"device '2' \(rank 2\) failed: RuntimeError: no data",
    "kill": r"\A(?:(?!killed or crashed).)*device '2' \(rank 2\) on \S+ was killed or crashed",
    "exit": r"disagree: device '0' \(rank 0\) is calling .* device '2' \(rank 2\) is ending",
    "other graph": r"disagree: .* device '2' \(rank 2\) is compiling .* must build the same graphs",
    "other variable": r"float32\[4\].* device '2' \(rank 2\) is writing state 'table' float32\[5\]",
    "absent rank": "the device numpy3 has no rank: the communicator has ranks 0 to 2",
}


@pytest.mark.parametrize("how", FAILURES)
def test_a_failure_ends_the_job_and_is_explained(how):
    status, output = launch(3, "fail", how, time_out=60)
    started = max(map(float, re.findall(r"started at (\S+) ", output)))
    print(f"ended in {time.time() - started:.1f} s\n{output}")
    assert time.time() - started < SECONDS_TO_END
    assert status != 0 and "finished" not in output
    assert re.search(FAILURES[how], output, re.DOTALL)
