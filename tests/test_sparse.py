import numpy as np
import pytest
import scipy.sparse

import ngraph_ir as ng

ROWS, COLUMNS = ng.make_axis(37, "rows"), ng.make_axis(23, "columns")


def random_matrix(shape=(37, 23), density=0.2, seed=0):
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, 5, shape) * (rng.random(shape) < density)
    return scipy.sparse.csr_array(dense.astype(np.float32))


def whole_numbers(*shape):
    return np.random.default_rng(1).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("features", [0, 1, 3, 16, 70, 300])
def test_products_over_either_axis_and_their_gradients(transformer, features):
    s, matrix = ng.sparse_placeholder([ROWS, COLUMNS]), random_matrix()
    right = ng.placeholder({"columns": 23, "f": features})
    left = ng.placeholder({"f": features, "rows": 37})
    y, z = ng.dot(s, right), ng.dot(left, s)
    assert (y.axes.names, z.axes.names) == (("rows", "f"), ("f", "columns"))
    f = transformer.computation(
        [y, z, ng.deriv(y, right, left), ng.deriv(z, left, right)], s, right, left
    )
    r, t, dense = whole_numbers(23, features), whole_numbers(features, 37), matrix.toarray()
    expected = [dense @ r, t @ dense, (t @ dense).T, (dense @ r).T]
    for actual, wanted in zip(f(matrix, r, t), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(
    ("stored", "dense", "result"),
    [("f8", "f4", "f8"), ("f2", "f2", "f2"), ("i4", "i2", "i4"), ("?", "f4", "f4")],
)
def test_dtypes_promote_as_in_a_dense_product(transformer, stored, dense, result):
    s, x = ng.sparse_placeholder([ROWS, COLUMNS], stored), ng.placeholder([COLUMNS], dense)
    matrix, vector = random_matrix(), whole_numbers(23)
    expected = (matrix.toarray().astype(stored) @ vector).astype(result)
    actual = transformer.computation(ng.dot(s, x), s, x)(matrix, vector)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_another_count_of_elements_or_rows_needs_no_other_graph(transformer):
    s = ng.sparse_placeholder([ng.make_axis(name="N"), COLUMNS], name="s")
    w = ng.variable(
        [COLUMNS, ng.make_axis(2), ng.make_axis(3)], initial_value=whole_numbers(23, 2, 3)
    )
    f = transformer.computation(ng.dot(s, w), "all")
    programs = []
    for rows, density in [(5, 0.5), (5, 0), (5, 1), (0, 0), (3, 0.5)]:
        matrix = random_matrix((rows, 23), density)
        expected = np.tensordot(matrix.toarray(), whole_numbers(23, 2, 3), 1)
        np.testing.assert_array_equal(f(feed_dict={"s": matrix}), expected)
        programs.append(f.stats)
    assert programs[0] is programs[1] is programs[2]


def test_a_huge_matrix_is_never_made_dense(transformer):
    n = 10**6
    s, x = ng.sparse_placeholder({"to": n, "from": n}), ng.placeholder({"from": n})
    shift = scipy.sparse.eye_array(n, k=1, format="csr")
    moved = transformer.computation(ng.dot(s, x), s, x)(shift, np.arange(n))
    np.testing.assert_array_equal(moved, [*range(1, n), 0])


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_both_kinds_of_product(threads):
    matrix = random_matrix((500, 400), 0.05)
    s = ng.sparse_placeholder({"r": 500, "c": 400})
    x = ng.constant(whole_numbers(400, 70), {"c": 400, "f": 70})
    transformer = ng.transformers.make_transformer_factory("cpu", threads=threads)()
    actual = transformer.computation(ng.dot(s, ng.dot(s, x)), s)(matrix)
    np.testing.assert_array_equal(actual, matrix.T @ (matrix @ whole_numbers(400, 70)))


def test_repeated_unsorted_and_wide_indices(transformer):
    matrix = scipy.sparse.csr_matrix(([1.0, 2, 4, 8], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    matrix.indices, matrix.indptr = matrix.indices.astype(">i8"), matrix.indptr.astype("u1")
    s, x = ng.sparse_placeholder({"r": 2, "c": 3}), ng.constant([1, 10, 100], {"c": 3})
    assert transformer.computation(ng.dot(s, x), s)(matrix).tolist() == [502, 80]


def test_second_derivative_through_a_loop(transformer):
    matrix, start = random_matrix((23, 23)) / 8, whole_numbers(23) / 4

    def outputs(placeholder):
        s, x = placeholder({"next": 23, "columns": 23}), ng.placeholder([COLUMNS])

        def step(h, _):
            return ng.tanh(ng.rename(ng.dot(s, h), {"next": "columns"})), None

        steps = ng.make_axis(3, "steps")
        last, _ = ng.scan(step, x, ng.arange(steps), steps)
        slope = ng.deriv(ng.sum(last), x)
        return transformer.computation([last, ng.deriv(ng.squared_L2(slope), x)], s, x)

    expected = outputs(ng.placeholder)(matrix.toarray(), start)
    np.testing.assert_allclose(outputs(ng.sparse_placeholder)(matrix, start), expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("field", "damage", "text"),
    [
        ("indices", lambda a: np.r_[a[:-1], 23], "hold 23, which is out of range for 23 columns"),
        ("indices", lambda a: np.r_[a[:-1], -1], "hold -1"),
        ("indices", lambda a: a + 2**32 * np.ones(1, "i8"), "out of range"),
        ("indices", lambda a: a * 1.0, "must hold integers"),
        ("indices", lambda a: a[:-1], "indptr counts"),
        ("data", lambda a: a[:-1], "indptr counts"),
        ("data", lambda a: a * 1j, "real numbers"),
        ("indptr", lambda a: a[:-1], "37 rows need 38"),
        ("indptr", lambda a: a + 1, "begin at 0"),
        ("indptr", lambda a: np.r_[0, 10**6, a[2:]], "never decrease"),
        ("indptr", lambda a: np.r_[a[:-1], 10**6], "counts 1000000 elements"),
    ],
)
def test_malformed_matrices_are_refused(field, damage, text):
    s, matrix = ng.sparse_placeholder([ROWS, COLUMNS], name="links"), random_matrix()
    setattr(matrix, field, damage(getattr(matrix, field)))
    with pytest.raises(ValueError, match=f"links.*{text}"):
        ng.evaluate(ng.dot(s, ng.constant(1, [COLUMNS])), {s: matrix})


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (random_matrix().toarray(), "expected a SciPy CSR matrix, not ndarray"),
        (random_matrix().tocsc(), "not csc_array"),
        (random_matrix((23, 37)), "transposed"),
    ],
)
def test_other_values_are_refused(value, text):
    s = ng.sparse_placeholder([ROWS, COLUMNS])
    with pytest.raises(ValueError, match=text) as refusal:
        ng.evaluate(ng.dot(s, ng.constant(1, [COLUMNS])), {s: value})
    assert f"the sparse placeholder {ng.make_axes([ROWS, COLUMNS])}, made" in str(refusal.value)


@pytest.mark.parametrize(
    ("use", "text"),
    [
        (lambda s: s + 1, "use it in ng.dot"),
        (lambda s: s[0], "use it in ng.dot"),
        (ng.sum, "use it in ng.dot"),
        (lambda s: ng.dot(s, s), "use it in ng.dot"),
        (lambda s: ng.evaluate(s, {s: random_matrix()}), "use it in ng.dot"),
        (lambda s: ng.deriv(ng.sum(ng.dot(s, ng.variable([ROWS]))), s), "sparse placeholder"),
        (lambda s: ng.assign(s, 1), "sparse placeholder"),
        (lambda s: ng.dot(s, ng.variable(s.axes)), "exactly one axis"),
        (lambda s: ng.dot(s, ng.variable({"other": 2})), "exactly one axis"),
        (lambda s: ng.dot(s, ng.variable({"rows": 2})), "rows"),
        (lambda s: ng.sparse_placeholder([ROWS]), "two axes"),
        (
            lambda s: ng.evaluate(x := ng.placeholder(s.axes), {x: random_matrix()}),
            "sparse_placeholder",
        ),
    ],
)
def test_other_uses_are_refused(use, text):
    with pytest.raises(ValueError, match=text):
        use(ng.sparse_placeholder([ROWS, COLUMNS]))
