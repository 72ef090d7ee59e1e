"""The Llama example on a tiny seeded checkpoint, against NumPy."""

import importlib
import json
import subprocess
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import ngraph_ir as ng

EXAMPLES = Path(__file__).parents[1] / "examples"
CONFIG = {
    **{"model_type": "llama", "vocab_size": 256, "hidden_size": 32, "intermediate_size": 48},
    **{"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
    **{"rope_theta": 50, "rms_norm_eps": 0.01, "eos_token_id": []},
}
TOKENS = np.random.default_rng(0).integers(256, size=300).tolist()


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    modules = map(importlib.import_module, ["llama_model", "llama_adapter"])
    return SimpleNamespace(**{name: x for module in modules for name, x in vars(module).items()})


def write_checkpoint(folder, **settings):
    """Gives the weights in float64."""
    shapes = {"model.embed_tokens": (256, 32), "model.norm": (32,), "lm_head": (256, 32)}
    layer = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    layer |= {f"self_attn.{role}_proj": (12, 32) for role in "kv"}
    layer |= {"self_attn.q_proj": (24, 32), "self_attn.o_proj": (32, 24)}
    layer |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    shapes |= {f"model.layers.{n}.{name}": each for n in (0, 1) for name, each in layer.items()}
    rng = np.random.default_rng(1)
    arrays = {
        name: rng.normal(len(shape) == 1, 0.2, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    save_file({f"{name}.weight": x for name, x in arrays.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    return {name: x.astype(float) for name, x in arrays.items()}


def in_numpy(weights, tokens, head="lm_head"):
    def normed(x, gain):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 0.01) * gain

    def turned(x):
        angles = np.outer(range(len(tokens)), 50 ** -(np.arange(3) / 3))
        pairs = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = weights["model.embed_tokens"][tokens]
    for n in 0, 1:
        w = {name.split(".")[-1]: each for name, each in weights.items() if f".{n}." in name}
        h = normed(x, w["input_layernorm"])
        q, k, v = ((h @ w[f"{r}_proj"].T).reshape(len(x), -1, 6).swapaxes(0, 1) for r in "qkv")
        chances = np.tril(np.exp(turned(q) @ turned(k).repeat(2, 0).mT / np.sqrt(6)))
        mixed = chances / chances.sum(2, keepdims=True) @ v.repeat(2, 0)
        x = x + np.concatenate(mixed, 1) @ w["o_proj"].T
        h = normed(x, w["post_attention_layernorm"])
        gate = h @ w["gate_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    return normed(x, weights["model.norm"]) @ weights[head].T


def test_prompts_of_any_length_and_single_tokens_share_one_program(example, tmp_path):
    expected = in_numpy(write_checkpoint(tmp_path), TOKENS)
    decoder = example.Decoder(example.Llama(tmp_path), context=300)
    for end in 1, 31, 32, 33, 299, 300:
        token, logits = decoder.feed(TOKENS[len(decoder.tokens) : end])
        assert_allclose(logits, expected[end - 1], atol=1e-4)
        assert token == expected[end - 1].argmax()
    with pytest.raises(ValueError, match="301 tokens do not fit the context of 300"):
        decoder.feed([1])
    del decoder.tokens[5:]
    assert_allclose(decoder.feed(TOKENS[5:7])[1], expected[6], atol=1e-4)
    assert decoder.computation.stats.compiles == 1
    assert "-- part" not in decoder.computation.ir()


def test_a_tied_model_stops_at_any_end_token_or_a_full_context(example, tmp_path):
    weights, whole = write_checkpoint(tmp_path, tie_word_embeddings=True), TOKENS[:4]
    while len(whole) < 11:
        whole.append(in_numpy(weights, whole, "model.embed_tokens")[-1].argmax().item())
    decoder = example.Decoder(example.Llama(tmp_path, "float32"), context=10)
    for length in 4, 4, 6:
        assert list(decoder.generate(whole[:length])) == whole[length:]
    assert list(islice(decoder.generate(TOKENS[9:12]), 1)) == [
        in_numpy(weights, TOKENS[9:12], "model.embed_tokens")[-1].argmax()
    ]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, whole[6]]}))
    decoder = example.Decoder(example.Llama(tmp_path, "float32"), context=10)
    assert list(decoder.generate(whole[:4])) == whole[4 : whole.index(whole[6], 4)]


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=pytest.mark.slow) for k in ("float16", "int8")] + ["int4"]
)
def test_narrow_weights_act_as_their_rounded_values(example, tmp_path, kind):
    def rounded(array):
        axes = ng.make_axes(dict(zip("AB", array.shape, strict=True)))
        return ng.evaluate(example.Projection(array.astype(np.float32), axes, kind).matrix)

    exact = write_checkpoint(tmp_path)
    weights = {name: rounded(w).astype(float) if w.ndim == 2 else w for name, w in exact.items()}
    steps = {"float16": 2**20, "int8": 127, "int4": 7}[kind]
    assert all(abs(weights[name] - w).max() <= abs(w).max() / steps for name, w in exact.items())
    _, logits = example.Decoder(example.Llama(tmp_path, kind)).feed(TOKENS[:9])
    assert_allclose(logits, in_numpy(weights, TOKENS[:9])[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gemma"}, "model_type='gemma'"),
        ({"attention_bias": True}, "attention_bias=True"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type 'yarn' is not implemented"),
        ({"rope_scaling": {"type": "linear"}}, "lacks 'factor'"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 8}, r"gate_proj.weight is bfloat16\[48, 32\]"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(example, tmp_path, settings, message):
    write_checkpoint(tmp_path, **settings)
    with pytest.raises(ValueError, match=message):
        example.Llama(tmp_path)


@pytest.mark.slow
def test_an_adapter_starts_at_the_models_loss_and_comes_back_from_its_file(example, tmp_path):
    logits = in_numpy(write_checkpoint(tmp_path), TOKENS[:20])
    first = (np.log(np.exp(logits).sum(1)) - logits[range(20), TOKENS[1:21]]).mean()
    np.random.seed(0)
    model, transformer = example.Llama(tmp_path), ng.transformers.make_transformer()
    example.add_adapter(model, 4)
    step = example.training_step(model, 0.02, transformer)
    losses = [step(np.array([TOKENS[:21]])).item() for _ in range(100)]
    assert losses[0] == pytest.approx(first, 1e-5) and losses[-1] < first / 2
    example.save_adapter(model, tmp_path / "adapter", transformer)
    trained = transformer.computation(model(ng.constant(TOKENS[:20], {"REC": 20}, int)))()
    fresh = example.Llama(tmp_path)
    example.load_adapter(fresh, tmp_path / "adapter")
    assert_allclose(example.Decoder(fresh).feed(TOKENS[:20])[1], trained[-1], atol=1e-4)
    del fresh.blocks[1:]
    with pytest.raises(ValueError, match="not an adapter for a model of 1 layers"):
        example.load_adapter(fresh, tmp_path / "adapter")


@pytest.mark.slow
def test_the_command_learns_a_text_in_4_bits_and_streams_it(tmp_path):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    def run(*arguments, lines=None):
        command = [sys.executable, "-X", "utf8", EXAMPLES / "llama.py", *arguments]
        command += ["--model=.", "--weights=int4", "--adapter=adapter.safetensors"]
        return subprocess.run(
            command, cwd=tmp_path, input=lines, capture_output=True, encoding="utf-8"
        )

    write_checkpoint(tmp_path)
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text").write_text("a dög 🐕;" * 20, "utf-8")
    training = "finetune", "text", "--steps=200", "--length=32", "--rate=0.02"
    assert run(*training).stdout.endswith("saved adapter.safetensors\n")
    assert "is not a new file" in run(*training).stderr
    assert run("chat", "--raw", "a d", "--tokens=12").stdout == "ög 🐕;a d\n"
    assert "has no chat template" in run("chat", "a d").stderr
    template = "{% for m in messages %}{{ m.content }}{{ eos_token * (m.role == 'user') }}"
    template += "{% endfor %}"
    settings = {"chat_template": template, "eos_token": {"content": " d"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    chat = run("chat", "--tokens=4", "--temperature=0.1", lines="a\n\n🐕;a\n")
    assert chat.stdout == "ög \nög \n"
