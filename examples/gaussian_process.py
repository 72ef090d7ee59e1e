"""Map a terrain from 400 spot heights with a Gaussian process, fitted by its marginal likelihood.

The heights are from Matplotlib's sample data: an elevation model of the Jacksboro fault.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

import ngraph_ir as ng

PAIR = ("i", "j")
SPOTS, SIDE, STEPS = 400, 80, 100


def covariance(logs, x, y):
    """Matérn's of order 3/2, with a length scale for each coordinate."""
    r = 3**0.5 * ng.L2_norm((x - y) / ng.exp(logs["scales"]), "coordinate")
    return ng.exp(2 * logs["signal"]) * (1 + r) * ng.exp(-r)


def factor(logs, x):
    k = covariance(logs, x, ng.rename(x, {"i": "j"}))
    return ng.linalg.cholesky(k + ng.exp(2 * logs["noise"]) * ng.eye(k.axes), PAIR)


def loss(logs, x, y):
    """The negative log marginal likelihood for each spot, less a constant."""
    lower = factor(logs, x)
    z = ng.linalg.solve_triangular(lower, y, PAIR)
    return ng.mean(z * z, "j") / 2 + ng.mean(ng.log(ng.diagonal(lower, PAIR)), "i")


@ng.jit
def step(logs, x, y):
    value, gradients = ng.value_and_grad(loss)(logs, x, y)
    return value, ng.tree_map(lambda log, gradient: log - 0.5 * gradient, logs, gradients)


@ng.jit
def predict(logs, x, y, places):
    """The mean and the standard deviation. Each of the places is a right-hand side."""
    lower = factor(logs, x)
    z = ng.linalg.solve_triangular(lower, y, PAIR)
    v = ng.linalg.solve_triangular(lower, covariance(logs, x, places), PAIR)
    prior = ng.exp(2 * logs["signal"]) + ng.exp(2 * logs["noise"])
    return ng.dot(v, z), ng.sqrt(prior - ng.sum(v * v, "j"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="gaussian_process.png", help="where to draw the maps")
options = parser.parse_args()

terrain = get_sample_data("jacksboro_fault_dem.npz")["elevation"][-SIDE:, -SIDE:].astype(float)
grid = np.stack(np.indices(terrain.shape), -1) / SIDE
rows, columns = np.divmod(np.random.default_rng(0).choice(SIDE**2, SPOTS, replace=False), SIDE)
heights = terrain[rows, columns]
x = ng.tensor(grid[rows, columns], ["i", "coordinate"], np.float64)
y = ng.tensor((heights - heights.mean()) / heights.std(), ["i"], np.float64)

logs = {
    "scales": ng.tensor([0, 0], ["coordinate"], np.float64),
    "signal": ng.tensor(0, [], np.float64),
    "noise": ng.tensor(0, [], np.float64),
}
losses = []
for _ in range(STEPS):
    value, logs = step(logs, x, y)
    losses.append(float(value))
print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")

mean, spread = predict(logs, x, y, ng.tensor(grid, ["row", "column", "coordinate"], np.float64))
mean, spread = mean.numpy() * heights.std() + heights.mean(), spread.numpy() * heights.std()

figure, panels = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
same_colours = {"cmap": "terrain", "vmin": terrain.min(), "vmax": terrain.max()}
maps = [
    ("terrain and spot heights", terrain, same_colours),
    ("predicted", mean, same_colours),
    ("standard deviation", spread, {"cmap": "magma"}),
]
for panel, (title, values, colours) in zip(panels, maps, strict=True):
    figure.colorbar(panel.imshow(values, **colours), label="metres")
    panel.set(title=title, xticks=[], yticks=[])
panels[0].plot(columns, rows, "k.", markersize=2)
figure.savefig(options.plot)

errors = np.delete(mean - terrain, rows * SIDE + columns)
within = np.mean(abs(errors) < 2 * np.delete(spread, rows * SIDE + columns))
print(f"error elsewhere: {np.sqrt(np.mean(errors**2)):.1f} m; within 2 deviations: {within:.0%}")
