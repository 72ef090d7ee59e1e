import numpy as np

import ngraph_ir as ng


def make(name="hetr", **options):
    return ng.transformers.make_transformer_factory(name, **{"seed": 1, **options})()


def group(count, parallel=None, **tags):
    return ng.metadata(device_id=[str(i) for i in range(count)], parallel=parallel, **tags)


def assert_same(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got is None) == (wanted is None)
        if wanted is not None:
            scale = max(1, np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
            np.testing.assert_allclose(got, wanted, 0, tolerance * scale, strict=True)


def check(results, feeds, device="numpy", tolerance=1e-5, calls=2, **options):
    """Compares some calls, and the state they leave, with one device. Gives the computation."""
    outcomes = []
    for transformer in make("numpy"), make(device=device, **options):
        f = transformer.computation(list(results), *feeds)
        values = [value for _ in range(calls) for value in f(*feeds.values())]
        state = [
            op for op in ng.Op.ordered_ops(x for x in results if x is not None) if op._is_state
        ]
        outcomes.append(values + [transformer.get(op) for op in state])
    assert_same(outcomes[1], outcomes[0], tolerance)
    return f


def values(*ops):
    rng = np.random.default_rng(0)
    return {op: rng.normal(size=op.axes.lengths).astype(op.dtype) for op in ops}


def steps(f, device):
    """The lines of one device's partition, without the ops of its segments."""
    text = f.ir("partitions").split(f"{device}:\n", 1)[1]
    lines = []
    for line in text.splitlines():
        if not line.startswith(" "):
            break
        if not line.startswith("   "):
            lines.append(line.strip())
    return lines
