"""Training runs that every release builds alike. Run as a script, it saves them half way.

`python -m saving.released 2` in `tests/` writes `runs-2/` among the fixtures. `runs-1/` is what
the first release wrote. Each run has a Saver file, a saved graph, and the losses that came next.
"""

import json
import sys
from pathlib import Path

import numpy as np

import ngraph_ir as ng
from ngraph_ir import nn

FOLDER = Path(__file__).parents[1] / "fixtures" / "saved"
STEPS = 3


def data(dtype=np.float32):
    return ng.constant(np.sin(np.arange(8)).reshape(2, 4), {"F": 2, "N": 4}, dtype)


def affine(**options):
    return nn.Affine(nn.GaussianInit(0, 1), axes={"F": 2}, activation=nn.Tanh(), **options)


def cost(y):
    return ng.mean(ng.square(ng.cast(y, np.float32) - 0.5), out_axes=())


def called_backwards():
    first, second, third = affine(), affine(batch_norm=True), affine()
    return [nn.Adam(0.05)(cost(first(second(third(data())))))]


def inner_layers_called_backwards():
    first, second = affine(), affine()
    model = nn.Sequential([lambda x: first(second(x))])
    return [nn.RMSProp(learning_rate=0.05, momentum_coef=0.5)(cost(model(data())))]


def a_layer_that_no_gradient_reaches():
    first, frozen, last = affine(), affine(), affine()
    y = last(ng.stop_gradient(frozen(data())) + first(data()))
    return [nn.Adam(0.05)(cost(y))]


def two_optimisers():
    generator, critic = affine(), affine()
    for_generator, for_critic = nn.Adam(0.05), nn.Adam(0.01)
    fake = generator(data())
    critic_step = for_critic(cost(critic(ng.stop_gradient(fake))))
    return [critic_step, for_generator(cost(-critic(fake)), generator.variables)]


def unnamed_variables():
    a, unused, b = (ng.variable({"F": 2}, initial_value=np.random.randn(2)) for _ in range(3))
    optimiser = nn.GradientDescentMomentum(0.1, 0.9)
    return [optimiser(cost(b * data() + a), [b, unused, a])]


def half_precision():
    w = ng.variable({"F": 2}, np.float16, np.random.randn(2), name="w")
    return [nn.GradientDescentMomentum(0.25, 0.5)(cost(w * data(np.float16)))]


def a_schedule():
    schedule = {"name": "step", "base_lr": 0.1, "gamma": 0.5, "step": 4}
    return [nn.Adagrad(schedule)(cost(affine()(data())))]


RUNS = [
    *(called_backwards, inner_layers_called_backwards, a_layer_that_no_gradient_reaches),
    *(two_optimisers, unnamed_variables, half_precision, a_schedule),
]


def losses(transformer, steps):
    functions = [transformer.computation(step) for step in steps]
    return [float(function()) for _ in range(STEPS) for function in functions]


def write(folder):
    folder.mkdir()
    next_losses = {}
    for run in RUNS:
        np.random.seed(0)
        steps, transformer = run(), ng.transformers.make_transformer_factory("numpy", seed=0)()
        losses(transformer, steps)
        saver = nn.Saver()
        saver.setup_save(transformer, steps)
        saver.save(folder / run.__name__, compress=True)
        ng.save(folder / f"{run.__name__}.safetensors", steps, transformer, initial_values=False)
        next_losses[run.__name__] = losses(transformer, steps)
    (folder / "losses.json").write_text(json.dumps(next_losses, indent=1) + "\n")


if __name__ == "__main__":
    write(FOLDER / f"runs-{sys.argv[1]}")
