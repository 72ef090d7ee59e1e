"""Runs a program on guarded memory, and compares all that it gives with the oracle."""

import numpy as np

import ngraph_ir as ng

from . import oracle
from .guards import Guards
from .program import Built


class WrongValue(AssertionError):
    pass


def _runner(built, name, **options):
    """A function that gives the results of two calls from the start, and the state after each."""
    transformer = ng.transformers.make_transformer_factory(name, seed=1, **options)()
    for variable, value in built.state.items():
        transformer.set(variable, value)
    computation = transformer.computation(built.results, *built.feeds)

    def call(feeds):
        return [*computation(*feeds), *map(transformer.get, built.state)]

    return call


def check(program):
    bound = Built(program)
    built = Built(program, bound) if program.late else bound
    actual = []
    guards = [Guards(at_end) for at_end in (True, False)]
    with guards[len(program.lines) % 3 == 0].installed():
        if program.placement:
            call = _runner(built, "hetr", **program.options)
        else:
            # Winograd's errors follow the neighbouring results, which the oracle does not model.
            call = _runner(built, "cpu", winograd=False, **program.options)
        for each in guards:
            feeds = [each.copy(x) if isinstance(x, np.ndarray) else x for x in built.feeds.values()]
            actual += call(feeds)
            for fed, original in zip(feeds, built.feeds.values(), strict=True):
                if isinstance(fed, np.ndarray) and fed.tobytes() != original.tobytes():
                    raise WrongValue("an argument was changed")

    def reference():
        call = _runner(bound, "numpy")
        return [value for _ in guards for value in call(bound.feeds.values())]

    with np.errstate(all="ignore"):
        _compare(actual, reference)


def _compare(actual, reference):
    """The envelopes are widened only as far as needed, which saves time and changes no verdict."""
    envelopes = list(map(oracle.Envelope, oracle.in_float64(reference)))
    types = [[(x.shape, x.dtype) for x in xs] for xs in (actual, [e.centre for e in envelopes])]
    if types[0] != types[1]:
        raise WrongValue(f"the types are {types[0]}, and not {types[1]}")
    outcomes = oracle.with_errors(reference)
    for number, (value, envelope) in enumerate(zip(actual, envelopes, strict=True)):
        while (wrong := envelope.excludes(value)).any():
            if (outcome := next(outcomes, None)) is None:
                raise WrongValue(
                    f"output {number} is wrong in {wrong.sum()} of {wrong.size} elements, first at "
                    f"{np.argwhere(wrong)[0]}: {value[wrong][:4]}, not {envelope.centre[wrong][:4]}"
                )
            for each, other in zip(envelopes, outcome, strict=True):
                each.widen(other)
