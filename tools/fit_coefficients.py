"""Prints near-minimax polynomials, which it finds by Lawson's iteration.

python tools/fit_coefficients.py cpu > transformers/cpu/coefficients.py
python tools/fit_coefficients.py ops > ngraph_ir/op_graph/ops/coefficients.py
"""

import argparse
from collections.abc import Callable

import mpmath as mp
import numpy as np

mp.mp.dps = 60
NODES, ROUNDS = 80, 12
Real = Callable[[mp.mpf], mp.mpf]


def fit(function: Real, weight: Real, low: float, high: float, terms: int) -> list[mp.mpf]:
    """The polynomial whose largest weighted error over [low, high] is about the least."""
    angles = [mp.pi * (2 * n + 1) / (2 * NODES) for n in range(NODES)]
    nodes = [low + (high - low) * (1 + mp.cos(angle)) / 2 for angle in angles]
    rows = np.array([[weight(x) * x**power for power in range(terms)] for x in nodes])
    wanted = np.array([weight(x) * function(x) for x in nodes])
    emphasis = np.ones(NODES, object)
    for _ in range(ROUNDS):
        weighted = rows.T * emphasis
        system = mp.matrix((weighted @ rows).tolist()), mp.matrix((weighted @ wanted).tolist())
        coefficients = list(mp.lu_solve(*system))
        emphasis = emphasis * abs(rows @ np.array(coefficients) - wanted)
        emphasis = emphasis / emphasis.sum()
    return coefficients


def parts(number: mp.mpf, count: int, kind: type) -> list[mp.mpf]:
    """Floats that add up to `number`, each holding what those before it could not."""
    found: list[mp.mpf] = []
    for _ in range(count):
        found.append(mp.mpf(float(kind(number - sum(found)))))
    return found


def of_root(function: Real) -> Real:
    return lambda square: function(mp.sqrt(square))


def cpu_tables(kind: type) -> dict[str, list[mp.mpf]]:
    def by_width(single: int, double: int) -> int:
        return single if kind is np.float32 else double

    def identity(x: mp.mpf) -> mp.mpf:
        return x

    exp_range, log_range, sine_range = 0.347, 0.0295, 0.63
    return {
        "ln2": parts(mp.log(2), 2, kind),
        "half_pi": parts(mp.pi / 2, 3, kind),
        "exp": fit(lambda x: (mp.expm1(x) - x) / x**2, abs, -exp_range, exp_range, by_width(5, 11)),
        "log": fit(
            of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), identity, 0, log_range, by_width(3, 7)
        ),
        "sin": fit(
            of_root(lambda x: (mp.sin(x) - x) / x**3), identity, 0, sine_range, by_width(3, 6)
        ),
        "cos": fit(
            of_root(lambda x: (mp.cos(x) - 1) / x**2), identity, 0, sine_range, by_width(4, 7)
        ),
        "erf": fit(of_root(lambda x: mp.erf(x) / x - 1), lambda _: 1, 0, 1, by_width(7, 13)),
        "log_erfc": fit(
            lambda x: mp.log(mp.erfc(x + 1)),
            lambda x: mp.erfc(x + 1) + 100 * float(np.finfo(kind).eps),
            0,
            by_width(3, 5),
            by_width(7, 18),
        ),
    }


def op_tables(kind: type) -> dict[str, list[mp.mpf]]:
    """The functions that use these say what each polynomial stands for."""
    is_single = kind is np.float32

    def erfc_slope(t: mp.mpf) -> mp.mpf:
        x = 3 * (1 + t) / (1 - t)
        return (mp.exp(-x * x) / mp.erfc(x) - 1) / x

    def lgamma_factor(u: mp.mpf) -> mp.mpf:
        x = 2 * mp.exp(u)
        return mp.loggamma(x) / ((x - 1) * (x - 2))

    arctangent = of_root(lambda x: (mp.atan(x) - x) / x**3)
    found = {
        "atan": fit(arctangent, lambda x: x, 0, 1, 8 if is_single else 20),
        "erfc": fit(erfc_slope, lambda _: 1, -1, *((0.55, 10) if is_single else (0.81, 25))),
    }
    if not is_single:
        found["lgamma"] = fit(lgamma_factor, lambda u: 1 / lgamma_factor(u), -1.39, 1.39, 23)
    return found


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("user", choices=["cpu", "ops"])
    tables = cpu_tables if parser.parse_args().user == "cpu" else op_tables
    print('"""Made by tools/fit_coefficients.py. Polynomials begin with the constant term."""\n')
    print("# By name, and by the bytes in a float.")
    print("COEFFICIENTS: dict[tuple[str, int], tuple[float, ...]] = {")
    for kind in (np.float32, np.float64):
        for name, numbers in tables(kind).items():
            lines = "".join(f"        {float(kind(number))!r},\n" for number in numbers)
            print(f'    ("{name}", {np.dtype(kind).itemsize}): (\n{lines}    ),')
    print("}")


if __name__ == "__main__":
    main()
