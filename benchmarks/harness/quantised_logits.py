"""The check of engines that each quantise a model's weights in their own way."""

import numpy as np

from harness.agreement import UnequalResultsError, require_agreement
from harness.engines import OURS
from harness.workload import Results

# llama.cpp rounds activations to bfloat16 too, and differs from PyTorch's float32 by 0.007.
UNQUANTISED_TOLERANCE = 0.02
# How many times as far as a peer's our logits may be from the unquantised ones.
FURTHEST = 1.25


class LogitCheck:
    """The first results that it gets are those of the unquantised model, and must agree.

    Quantised weights differ between the engines, and so do their logits. Ours must then be about
    as close to the unquantised ones as the peer's are.
    """

    def __init__(self) -> None:
        self._exact: np.ndarray | None = None
        # For the last results, how far each engine's are from the peer's unquantised ones.
        self.errors: dict[str, float] = {}

    def __call__(self, results: dict[str, Results]) -> None:
        (peer,) = results.keys() - {OURS}
        if self._exact is None:
            require_agreement(results, UNQUANTISED_TOLERANCE)
            self._exact = results[peer]["output"]
        else:
            require_agreement(results, np.inf)
        # A shift of all of a token's logits changes no probability.
        self.errors = {
            engine: float((found["output"] - self._exact).std(axis=-1).mean())
            for engine, found in results.items()
        }
        ours, theirs = self.errors[OURS], self.errors[peer]
        if results[peer]["output"] is not self._exact and ours > FURTHEST * theirs:
            raise UnequalResultsError(
                f"our logits are {ours:.3g} from the unquantised ones, and {peer}'s {theirs:.3g}"
            )
