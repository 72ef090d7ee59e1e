"""Training on several devices in one process."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .models import assert_follows, cnn, mlp, transformer_block
from .support import check, group, make, steps, values

DEVICES = ["numpy", pytest.param("cpu", marks=pytest.mark.slow)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "model", [mlp, pytest.param(cnn, marks=pytest.mark.slow), transformer_block]
)
def test_losses_follow_those_of_one_device(model, device):
    losses, _ = model(3).losses(make(device=device))
    assert_follows(losses, model(0).losses(make("numpy"))[0])


def test_a_data_parallel_step_moves_little_but_its_gradients():
    model = mlp(2)
    _, f = model.losses(make(device="numpy"), [0])
    weights = 4 * sum(w.axes.size for w in model.step.variables())
    assert 2 * weights <= f.stats.bytes_moved < 2.1 * weights


def test_a_block_split_over_heads_moves_only_activations():
    model = transformer_block(2)
    _, f = model.losses(make(device="numpy"), [0])
    # Attention and the wide layer each need one all-reduce forwards, and one backwards.
    activations = 4 * 2 * 4 * model.inputs[0].axes.size
    assert activations <= f.stats.bytes_moved < 1.05 * activations


def test_variables_and_their_optimiser_state_are_stored_split():
    model, transformer = transformer_block(3), make(device="numpy")
    model.losses(transformer, [0])
    shares = {"heads": [2, 1, 1], "wide": [17, 17, 16]}
    state = [op for op in ng.Op.ordered_ops(model.step) if op._is_state]
    split = [(op, name) for op in state for name in shares if name in op.axes]
    assert len(split) == 3 * sum(op.is_trainable for op, _ in split) > 0
    for op, name in split:
        shards = transformer._state.existing(op).shards.values()
        assert [shard.shape[op.axes.index(name)] for shard in shards] == shares[name]


def deep_step(**options):
    with group(2, "N"):
        h = x = ng.placeholder({"N": 6, "F": 16})
        for _ in range(4):
            h = ng.tanh(nn.Linear(nn.GlorotInit(), 16)(h))
        step = nn.GradientDescentMomentum(0.1)(ng.mean(h, out_axes=()))
    return [line.split(" ")[0] for line in steps(check([step], values(x), **options), "numpy1")]


def test_gradients_share_a_bucket():
    assert deep_step() == ["compute", "start", "await", "commit", "compute"]


def test_a_full_bucket_leaves_while_the_backward_pass_goes_on():
    two_layers = 2 * 16 * 16 * 4
    expected = ["compute", "start"] * 2 + ["await"] * 2 + ["commit", "compute"]
    assert deep_step(bucket_bytes=two_layers) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_a_recurrent_model_runs_its_loops_on_shards(device):
    np.random.seed(0)
    layers = [nn.Embedding(7, 5), nn.LSTM(6, nn.GlorotInit(), activation=ng.tanh)]
    with group(2, "N"):
        x = ng.placeholder({"REC": 40, "N": 9}, np.int64)
        step = nn.GradientDescentMomentum(0.1)(ng.mean(nn.Sequential(layers)(x), out_axes=()))
    f = check([step], {x: np.arange(360).reshape(40, 9) % 7}, device)
    assert not any(line.startswith("send") for line in steps(f, f"{device}1"))
    assert "N=9" not in f.ir("partitions")


def test_images_pass_between_segments_with_their_channels_last():
    model = cnn(2)
    text = make(device="numpy").computation(model.step, *model.inputs).ir("partitions")
    assert "f32[N=8, H=14, W=12, C=8] = argument" in text


def test_layers_on_different_devices_send_activations_and_their_gradients():
    np.random.seed(0)
    h = x = ng.placeholder({"N": 5, "F": 4})
    for number in "012":
        with ng.metadata(device_id=number):
            h = nn.Affine(nn.GlorotInit(), 8, activation=ng.tanh)(h)
            cost = ng.sum(h * h, out_axes=())
    f = check([nn.GradientDescentMomentum(0.1, 0.9)(cost)], values(x))
    assert 4 * 5 * 8 * 4 <= f.stats.bytes_moved <= 4 * 5 * 8 * 4 + 8


def test_a_checkpoint_restores_under_another_count_of_devices(tmp_path):
    expected, _ = mlp(0).losses(make("numpy"), range(6))
    first, saver = make(device="numpy"), nn.Saver()
    before, f = mlp(2).losses(first, range(3))
    saver.setup_save(first, f)
    saver.save(tmp_path / "state")
    resumed, second = mlp(3, seed=5), make(device="numpy", seed=9)
    saver.setup_restore(second, resumed.step, tmp_path / "state")
    saver.restore()
    np.testing.assert_allclose([*before, *resumed.losses(second, range(3, 6))[0]], expected, 1e-5)


def test_a_saved_graph_keeps_its_placement(tmp_path):
    model = transformer_block(2)
    _, f = model.losses(make(device="numpy"), [0])
    ng.save(tmp_path / "block.safetensors", f)
    again = ng.load(tmp_path / "block.safetensors", transformer=make(device="numpy"))
    np.testing.assert_array_equal(again(*model.batches[1]), f(*model.batches[1]))
    state = [op for op in ng.Op.ordered_ops(again.results) if op._is_state and "heads" in op.axes]
    assert {len(again.transformer._state.existing(op).shards) for op in state} == {2}


def test_a_jitted_step_trains_split_layers():
    def losses(transformer):
        np.random.seed(0)
        layer, optimiser = nn.Affine(nn.GlorotInit(), axes={"H": 5}), nn.Adam(0.1)

        def step(x):
            with group(2, "H"):
                return optimiser(ng.mean(ng.square(layer(x)), out_axes=()))

        compiled = ng.jit(step, transformer=transformer)
        x = ng.tensor(np.arange(12.0).reshape(4, 3), {"N": 4, "F": 3})
        return [compiled(x).numpy() for _ in range(3)], layer.linear.W

    split, w = losses(transformer := make(device="numpy"))
    np.testing.assert_allclose(split, losses(make("numpy"))[0], 1e-5)
    assert len(transformer._state.existing(w).shards) == 2
