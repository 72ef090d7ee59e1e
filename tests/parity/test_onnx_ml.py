"""The ops of `ai.onnx.ml` on random models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_runtime import assert_agree, one_node

FEATURES = 4
MODES = [f"BRANCH_{test}" for test in ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(rng, op, outputs=("y",), opset=1, draw=None, **attributes):
    draw = draw or (lambda rows: rng.standard_normal((rows, FEATURES), np.float32))
    feeds = [{"x": draw(rows)} for rows in (200, 33)]
    inputs = {"x": (feeds[0]["x"], ["n", *feeds[0]["x"].shape[1:]])}
    assert_agree(
        one_node(f"ai.onnx.ml.{op}", inputs, outputs, opset, **attributes), *feeds, atol=1e-4
    )


def floats(rng, *shape):
    return rng.standard_normal(shape).ravel().tolist()


def on_a_grid(rng):
    """Rows that often equal a threshold, and have NaNs."""
    values = np.float32([*np.arange(-2, 2.5, 0.5), np.nan])
    return lambda rows: rng.choice(values, (rows, FEATURES))


def forest(rng, prefix, trees, depth, weights_of, modes=MODES):
    """`weights_of(tree)` gives a leaf's weights by target."""
    nodes, weights = [], []

    def grow(tree, first, depth):
        own, is_leaf = len(nodes), not depth or rng.random() < 0.3
        nodes.append([tree, own - first, 0, 0.0, "LEAF", 0, 0, 0])
        if is_leaf:
            weights.extend((tree, own - first, *each) for each in weights_of(tree).items())
        else:
            test = int(rng.integers(FEATURES)), rng.integers(-3, 4) / 2, str(rng.choice(modes))
            children = [grow(tree, first, depth - 1) for _ in range(2)]
            nodes[own][2:] = *test, int(rng.integers(2)), *children
        return own - first

    for tree in range(trees):
        grow(tree, len(nodes), depth)
    names = "treeids nodeids featureids values modes missing_value_tracks_true truenodeids"
    keys = [f"nodes_{name}" for name in [*names.split(), "falsenodeids"]]
    keys += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return dict(zip(keys, columns, strict=True))


def classify(rng, lists, count, **attributes):
    labels = [7, 3, 9][:count]
    options = {"classlabels_int64s": labels, **lists, **attributes}
    check(rng, "TreeEnsembleClassifier", ["label", "p"], 3, on_a_grid(rng), **options)


def test_a_random_forest_of_a_hundred_deep_trees(rng):
    def shares(_):
        return dict(enumerate(rng.dirichlet([1, 1, 1]) / 100))

    classify(rng, forest(rng, "class", 100, 18, shares, MODES[:1]), 3)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_boosting_of_several_classes(rng, transform):
    lists = forest(rng, "class", 21, 4, lambda tree: {tree % 3: rng.normal()})
    classify(rng, lists, 3, base_values=floats(rng, 3), post_transform=transform)


@pytest.mark.parametrize(
    ("low", "transform", "base"),
    [(0, "NONE", None), (-0.2, "NONE", [0.1]), (-0.2, "LOGISTIC", [-0.1])],
)
def test_one_score_for_two_classes(rng, low, transform, base):
    lists = forest(rng, "class", 5, 4, lambda _: {0: rng.uniform(low, 0.2)})
    classify(rng, lists, 2, base_values=base, post_transform=transform)


@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "each"), [(1, 1), (2, 2), (4, 1), (4, 2)])
def test_tree_regressors(rng, how, targets, each):
    def weights(_):
        return {int(target): rng.normal() for target in rng.permutation(targets)[:each]}

    lists = forest(rng, "target", 17 if targets == 1 else 3, 5, weights)
    # Against the standard, ONNX Runtime leaves out the base of a target that no tree has reached.
    base = floats(rng, targets) if each == targets else None
    options = {"aggregate_function": how, "n_targets": targets, "base_values": base}
    check(rng, "TreeEnsembleRegressor", ["y"], 3, on_a_grid(rng), **lists, **options)


@pytest.mark.parametrize("depth", [0, 3])
def test_probit(rng, depth):
    lists = forest(rng, "target", 2, depth, lambda _: {0: rng.uniform(0.01, 0.2)})
    check(rng, "TreeEnsembleRegressor", n_targets=1, post_transform="PROBIT", **lists)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
# ONNX Runtime takes 1 for LOGISTIC and 2 for SOFTMAX, and the standard the other way round.
@pytest.mark.parametrize("transform", [0, 3])
def test_tree_ensemble_with_sets(rng, dtype, transform):
    def tensor(values, dtype=dtype):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    check(
        rng,
        "TreeEnsemble",
        opset=5,
        # ONNX Runtime cuts off a fraction before it looks in a set, and the standard does not.
        draw=lambda rows: np.floor(on_a_grid(rng)(rows)).astype(dtype),
        n_targets=3,
        post_transform=transform,
        tree_roots=[0, 3],
        nodes_modes=tensor([6, 1, 6, 3], np.uint8),
        nodes_featureids=[0, 1, 2, 3],
        nodes_splits=tensor([0, 0.5, 0, -1]),
        membership_values=tensor([-1, 0, 2, np.nan, 1, np.nan]),
        nodes_missing_value_tracks_true=[1, 0, 0, 1],
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        leaf_targetids=[0, 1, 2, 0, 1, 2],
        leaf_weights=tensor(floats(rng, 6)),
    )


@pytest.mark.parametrize(
    ("scores", "transform"), [(1, "NONE"), (1, "LOGISTIC"), *((3, each) for each in TRANSFORMS)]
)
def test_linear_models(rng, scores, transform):
    line = {"coefficients": floats(rng, scores, FEATURES), "intercepts": floats(rng, scores)}
    labels = [7, 3, 9][: max(scores, 2)]
    options = {"classlabels_ints": labels, "post_transform": transform}
    check(rng, "LinearClassifier", ["label", "p"], **line, **options)
    check(rng, "LinearRegressor", targets=scores, **line)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize(("classes", "has_chances"), [(2, False), (2, True), (4, False), (4, True)])
def test_support_vector_machines(rng, kernel, classes, has_chances):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    vectors = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": floats(rng, sum(counts), FEATURES),
    }
    check(
        rng,
        "SVMClassifier",
        ["label", "p"],
        classlabels_ints=[7, 3, 9, 1][:classes],
        coefficients=floats(rng, classes - 1, sum(counts)),
        rho=floats(rng, pairs),
        vectors_per_class=counts,
        **{name: floats(rng, pairs) for name in ("prob_a", "prob_b") if has_chances},
        **vectors,
    )
    line = {"coefficients": floats(rng, sum(counts)), "rho": [0.1], "one_class": int(has_chances)}
    check(rng, "SVMRegressor", n_supports=sum(counts), **line, **vectors)


@pytest.mark.parametrize(
    ("op", "dtype", "attributes"),
    [
        ("Scaler", "int64", {"offset": [1.0, 2.0, 3.0, 4.0], "scale": [2.0, 0.5, 1.0, -1.0]}),
        ("Scaler", "float64", {"offset": [1.0], "scale": [3.0]}),
        *(("Normalizer", "float32", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Imputer", "int64", {"imputed_value_int64s": [9], "replaced_value_int64": -1}),
        ("Imputer", "float32", {"imputed_value_floats": [5.0, 6.0, 7.0, 8.0]}),
        ("Binarizer", "float32", {"threshold": 0.0}),
        ("FeatureVectorizer", "int32", {"inputdimensions": [6]}),
        ("FeatureVectorizer", "float32", {"inputdimensions": [3]}),
        ("OneHotEncoder", "float32", {"cats_int64s": [1, -2, 5]}),
        ("LabelEncoder", "int64", {"keys_int64s": [1, -2], "values_floats": [0.5, 3.0]}),
        ("LabelEncoder", "float32", {"keys_floats": [0.0, 1.0], "values_int64s": [4, 2]}),
    ],
)
def test_features(rng, op, dtype, attributes):
    def draw(rows):
        return rng.integers(-2, 2, (rows, FEATURES)).astype(dtype)

    check(rng, op, opset=2, draw=draw, **attributes)
