"""Find how fast heat spreads in a rod from 40 noisy readings, with a physics-informed network.

The network is the temperature u(x, t). It must fit the readings, and obey the heat equation
u_t = k u_xx at random points. The diffusivity k is learned along with it.
"""

import numpy as np
from fitting import make_parser
from matplotlib.figure import Figure
from rich.progress import track

import ngraph_ir as ng
from ngraph_ir import nn

TRUE_DIFFUSIVITY, NOISE = 0.1, 0.01
options = make_parser(__doc__, steps=8000, plot="pinn.png").parse_args()
np.random.seed(options.seed)


def exact(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Each sine of the first temperatures fades at its own rate."""
    waves = [(1.0, np.pi), (0.5, 2 * np.pi)]
    return sum(a * np.sin(w * x) * np.exp(-TRUE_DIFFUSIVITY * w * w * t) for a, w in waves)


x_read, t_read = np.random.uniform(size=(2, 40))
readings = np.random.normal(exact(x_read, t_read), NOISE)

hidden = [nn.Affine(nn.GlorotInit(), 32, activation=nn.Tanh()) for _ in range(3)]
network = nn.Sequential([*hidden, nn.Affine(nn.GlorotInit(), 1)])
log_k = ng.variable((), initial_value=np.log(0.5))
optimiser = nn.Adam({"name": "cosine", "base_lr": 0.01, "max_iter": options.steps})


def u(x: ng.Op, t: ng.Op) -> ng.Op:
    """The temperature at one point. The factor keeps both ends at 0."""
    inputs = 2 * ng.stack([x, t], ng.make_axis(2, "input")) - 1
    return 4 * x * (1 - x) * ng.sum(network(inputs))


def residual(x: ng.Op, t: ng.Op) -> ng.Op:
    return ng.grad(u, "t")(x, t) - ng.exp(log_k) * ng.hessian(u, "x")(x, t)


@ng.jit
def step(x: ng.Op, t: ng.Op, read: ng.Op) -> ng.Op:
    misfit = ng.vmap(u, "N")(x, t) - read
    anywhere = ng.vmap(lambda: residual(ng.uniform(()), ng.uniform(())), ng.make_axis(256, "N"))
    optimiser(10 * ng.mean(misfit**2, "N") + ng.mean(anywhere() ** 2, "N"))
    return ng.exp(log_k)


data = [ng.tensor(each, "N") for each in (x_read, t_read, readings)]
estimates = [float(step(*data)) for _ in track(range(options.steps), "training")]

x, t = np.linspace(0, 1, 101), np.array([0.1, 0.4, 0.9])
found = ng.jit(ng.vmap(u, ["t", "x"]))(ng.tensor(x, "x"), ng.tensor(t, "t")).numpy()
truth = exact(x, t[:, None])

figure = Figure((9, 3.5), layout="constrained")
profiles, progress = figure.subplots(1, 2)
profiles.plot(x, found.T, label=[f"network, t = {each}" for each in t])
profiles.plot(x, truth.T, "k:", label=["exact", None, None])
profiles.set(xlabel="position x", ylabel="temperature u")
profiles.legend()
progress.semilogy(estimates, label="learned")
progress.axhline(TRUE_DIFFUSIVITY, color="k", linestyle=":", label="true")
progress.set(xlabel="step", ylabel="diffusivity k")
progress.legend()
figure.savefig(options.plot)
print(f"diffusivity: {estimates[-1]:.4f}, truly {TRUE_DIFFUSIVITY}")
print(f"largest error in temperature: {np.abs(found - truth).max():.4f}; plotted in {options.plot}")
