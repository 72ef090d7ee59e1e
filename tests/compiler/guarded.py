"""What the tests of free lengths share."""

import numpy as np
from fuzz.guards import Guards

import ngraph_ir as ng


def cpu(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


def whole_numbers(shape, dtype=np.float32, seed=0):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def guarded_call(computation, *arguments):
    """With guard pages after the arrays, and then before them, which must give the same bits."""
    outcomes = []
    for guards in Guards(at_end=True), Guards(at_end=False):
        with guards.installed():
            copies = (guards.copy(x) if isinstance(x, np.ndarray) else x for x in arguments)
            outcomes.append(computation(*copies))
    np.testing.assert_equal(*outcomes)
    return outcomes[0]
