"""Draws the README's picture: `python tools/draw_graph.py`, with the extra `viz`."""

from pathlib import Path

import ngraph_ir as ng

PICTURE = Path(__file__).parents[1] / "docs" / "graph.svg"


def computation() -> ng.transformers.Computation:
    x = ng.placeholder({"N": 32, "pixel": 64}, name="x")
    w1 = ng.variable({"pixel": 64, "hidden": 128}, name="w1")
    b1 = ng.variable({"hidden": 128}, name="b1")
    w2 = ng.variable({"hidden": 128, "digit": 10}, name="w2")
    scores = ng.dot(ng.tanh(ng.dot(x, w1) + b1), w2)
    return ng.transformers.make_transformer().computation(ng.sigmoid(scores), x)


if __name__ == "__main__":
    ng.visualize(computation(), PICTURE)
