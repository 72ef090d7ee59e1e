"""A step of SGD on a few rows of a large embedding. PyTorch's gradient is a sparse one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, ngraph_ir_sgd, torch_sgd
from harness.workload import Results, Step

SIZES = {"standard": {"rows": 1_000_000, "width": 64, "batch": 32}}


class Lookups(Problem):
    def results(self, loss: Any, trained: Iterable[Any]) -> Results:
        """Only the rows that have changed, since the whole table is too large to hand around."""
        (old,), (new,) = self.weights, map(np.asarray, trained)
        changed = np.flatnonzero((new != old).any(axis=1))
        change = new[changed] - old[changed]
        return {"loss": np.asarray(loss), "count": np.array(len(changed)), "change": change}


def make_data(rng: np.random.Generator, rows: int, width: int, batch: int) -> Problem:
    ids = rng.integers(rows, size=batch)
    # One row is looked up twice, so its gradients must be summed.
    ids[-1] = ids[0]
    table, target = (rng.standard_normal((count, width), np.float32) for count in (rows, batch))
    return Lookups([table], [ids, target], learning_rate=0.1)


def with_ngraph_ir(problem: Problem) -> Step:
    import ngraph_ir as ng

    (first,) = problem.weights
    table = ng.variable(axes_of(first, ["row", "F"], ()), initial_value=first)
    target = ng.placeholder(axes_of(problem.batch[1], ["N", "F"], ()))
    ids = ng.placeholder(target.axes[:1], dtype="int64")
    loss = ng.sum(ng.square(ng.take(table, "row", ids) - target), out_axes=())
    return ngraph_ir_sgd(problem, loss, [table], [ids, target])


def with_torch(problem: Problem) -> Step:
    from torch.nn import functional

    def loss(weights: list[Any], ids: Any, target: Any) -> Any:
        rows = functional.embedding(ids, weights[0], sparse=True)
        return functional.mse_loss(rows, target, reduction="sum")

    return torch_sgd(problem, loss)
