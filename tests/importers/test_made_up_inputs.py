"""The inputs that `ngraph-ir bench` makes up. The models check or show what they are given."""

import numpy as np
import pytest

from ngraph_ir.transformers.computation import Computation

from .onnx_models import attention, by_rate, normal, parse

BENCH = "bench --calls 1 --transformer numpy"


def decoder(mask="total", past="past", new="new", cache="past_key", positions=200):
    """Its mask must span the cache and the new tokens."""
    model = parse(
        f"""g (int64[batch, new] ids, int64[batch, mask] attention_mask,
               int64[batch, new] position_ids, float[batch, 2, past, 4] {cache})
            => (float y, float present) {{
            words = Gather (table, ids)
            places = Gather (table, position_ids)
            x = Add (words, places)
            heads = Reshape (x, by_head)
            q = Transpose <perm = [0, 2, 1, 3]> (heads)
            present = Concat <axis = 2> ({cache}, q)
            keys = Transpose <perm = [0, 1, 3, 2]> (present)
            scores = MatMul (q, keys)
            seen = Cast <to = 1> (attention_mask)
            spread = Unsqueeze (seen, middle)
            y = Mul (scores, spread) }}""",
        table=normal(positions, 8),
        by_head=[0, 0, 2, 4],
        middle=[1, 2],
    )
    # Older parsers cannot read names such as "past + 1".
    names = {"mask": mask, "past": past, "new": new}
    for dim in (dim for each in model.graph.input for dim in each.type.tensor_type.shape.dim):
        if dim.dim_param in names:
            dim.dim_param = names[dim.dim_param]
    return model


def shapes(cli, model, flags=""):
    return [tuple(x) for x in cli.json(model, f"{BENCH} {flags}")["inputs"].values()]


def rows(cli, model, flags=""):
    lines = cli(model, f"{BENCH} {flags}").partition("1 call")[0].splitlines()[1:]
    return {line.split()[0]: line.partition("]")[2].strip() for line in lines}


def step(new, past, batch=1):
    return [(batch, new), (batch, past + new), (batch, new), (batch, 2, past, 4)]


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"mask": "past + 1"},
        {"mask": "past + new"},
        {"mask": "new"},
        {"mask": "s2", "past": "s1", "new": "s0", "cache": "x3"},
        {"mask": "?", "past": "?", "new": "?"},
    ],
    ids=str,
)
def test_a_decoder_takes_one_token_after_a_past(cli, names):
    assert shapes(cli, decoder(**names)) == step(1, 127)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--batch 3", step(1, 127, 3)),
        ("--lengths past=0,new=16", step(16, 0)),
        ("--lengths total=64", step(1, 63)),
        ("--shape ids=2,5", step(5, 127, 2)),
        ("--input past_key=past.npy", step(1, 9, 2)),
    ],
)
def test_the_other_lengths_follow_those_that_are_given(cli, flags, expected):
    np.save("past.npy", normal(2, 2, 9, 4))
    assert shapes(cli, decoder(), flags) == expected


def test_the_values_are_printed(cli):
    assert rows(cli, decoder(), "--lengths past=5,new=3") == {
        **{"ids": "all 1", "attention_mask": "all 1"},
        **{"position_ids": "5 to 7", "past_key": "random in [0, 1)"},
    }


def test_a_short_table_of_positions_costs_no_second_compile(cli, monkeypatch):
    compiles, compile = [], Computation._compile
    monkeypatch.setattr(Computation, "_compile", lambda *xs: compiles.append(1) or compile(*xs))
    report = cli.json(decoder(positions=40), "bench --calls 1")
    assert list(map(tuple, report["inputs"].values())) == step(1, 31) and len(compiles) == 1


def test_grouped_query_attention_gets_its_lengths_whatever_they_are_called(cli):
    model = parse(
        """g (float[b, s, 32] x, float[b, 1, p, 8] k, float[b, 1, p, 8] v, int32[b] a, int32 c)
            => (float y, float k1, float v1) {
            y, k1, v1 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
                (x, "", "", k, v, a, c) }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    made = rows(cli, model)
    assert (made["a"], made["c"]) == ("127", "128") and "k  float32[1, 1, 127, 8]" in cli.out


def test_a_merged_decoder_takes_the_branch_with_the_cache(cli):
    model = parse(
        """g (float[b, s, 4] x, float[b, past_sequence_length, 4] past, bool[1] use_cache_branch)
            => (float y) {
            y = If (use_cache_branch) <
                then_branch = a () => (float p) { p = Concat <axis = 1> (past, x) },
                else_branch = b () => (float q) { q = Identity (x) }> }"""
    )
    assert rows(cli, model)["use_cache_branch"] == "true" and "float32[1, 127, 4]" in cli.out


def test_sound_is_a_second_long_and_so_is_its_mask(cli):
    model = parse(
        """g (float[n, t] x, float[n, u] mask) => (float y) {
            kept = Mul (x, mask)
            one = Unsqueeze (kept, axis)
            y = Conv <strides = [160]> (one, filters) }""",
        axis=[1],
        filters=normal(2, 1, 400),
    )
    assert shapes(cli, model) == [(1, 16000)] * 2


def test_lengths_types_rates_and_factors(cli):
    model = parse(
        """g (int64[n, t] text, int64[n] text_lengths, int64[n, t] token_type_ids, float[1] speed)
            => (float y, float z, float w) {
            y = GatherND <batch_dims = 1> (text, lasts)
            z = Gather (speed, token_type_ids)
            w = Identity (speed)
            last = Sub (text_lengths, one)
            lasts = Unsqueeze (last, one) }""",
        one=[1],
    )
    expected = {"text": "all 1", "text_lengths": "128", "token_type_ids": "all 0", "speed": "1"}
    assert rows(cli, model) == expected
    assert shapes(cli, by_rate()) == [(1, 4), ()] and rows(cli, by_rate())["rate"] == "16000"


def test_an_index_into_a_table_of_one_row_is_zero(cli):
    model = parse("g (int64[n] x) => (float y) { y = Gather (table, x) }", table=normal(1, 3))
    assert rows(cli, model) == {"x": "0"}


@pytest.mark.parametrize(
    ("grid", "expected"), [((24, 24), (1, 3, 384, 384)), ((3, 20), (1, 3, 48, 320))]
)
def test_an_image_that_fits_one_size_only(cli, grid, expected):
    model = parse(
        """g (float[n, c, h, w] x) => (float y) {
            patches = Conv <strides = [16, 16]> (x, filters)
            y = Add (patches, positions) }""",
        filters=normal(2, 3, 16, 16),
        positions=normal(2, *grid),
    )
    assert shapes(cli, model) == [expected]


def test_a_sequence_is_as_long_as_the_model_allows(cli):
    assert 1 < shapes(cli, attention())[0][1] <= 9


def test_a_converted_decoder(cli):
    cli(decoder(), "convert", "out.safetensors")
    assert sorted(shapes(cli, "out.safetensors")) == sorted(step(1, 127))


def test_mistakes(cli):
    cli(decoder(), f"{BENCH} --lengths pats=3", status=1)
    assert "no input has a free length 'pats'" in cli.err and "did you mean 'past'" in cli.err
    cli(decoder(), f"{BENCH} --lengths past=3,new=2,total=9", status=1)
    assert "(Mul)" in cli.err
    cli(parse("g (float[2] x) => (float y) { y = Neg (x) }"), f"{BENCH} --batch 8")
    assert "--batch has no effect" in cli.err
