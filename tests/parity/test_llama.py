"""The Llama example against Hugging Face's `transformers`."""

from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from hugging_face import imported, llama
from numpy.testing import assert_allclose

checkpoint, example, text = (
    imported("examples", f"llama_{name}") for name in ("checkpoint", "model", "text")
)
pytestmark = pytest.mark.filterwarnings("ignore")

QUESTIONS = [
    "What is the capital of Japan?",
    "Écris un poème sur la mer 🌊",
    "Sum this up: " + " ".join(f"Day {n} had {n * 7 % 11} hours of sun." for n in range(40)),
]


@pytest.fixture(scope="module")
def folder():
    return checkpoint.find_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="module")
def peer(folder):
    return llama.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def test_prompts_and_greedy_replies_are_equal(folder, peer):
    tokenizer, own = transformers.AutoTokenizer.from_pretrained(folder), text.Text(folder)
    decoder = example.Decoder(example.Llama(folder, "float32"))
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        prompt = own.encode_chat(messages)
        given = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert prompt == given["input_ids"]
        whole = peer.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=48)
        expected = [each for each in whole[0, len(prompt) :].tolist() if each != 2]
        reply = list(islice(decoder.generate(prompt), 48))
        assert reply == expected
        assert "".join(own.stream(reply, prompt)) == tokenizer.decode(reply)
    assert decoder.computation.stats.compiles == 1


@pytest.mark.parametrize(
    ("weights", "most"), [("bfloat16", 1e-6), ("float16", 1e-6), ("int8", 0.01), ("int4", 0.5)]
)
def test_narrow_weights_give_nearly_the_same_chances(folder, peer, weights, most):
    prompt = text.Text(folder).encode(QUESTIONS[2])[:60]
    with torch.no_grad():
        expected = peer(torch.tensor([prompt])).logits[0, 49:].double().log_softmax(1)
    decoder = example.Decoder(example.Llama(folder, weights))
    logits = [decoder.feed(piece)[1] for piece in [prompt[:50], *zip(prompt[50:])]]
    computed = torch.tensor(np.array(logits)).double().log_softmax(1)
    assert (expected.exp() * (expected - computed)).sum(1).mean() < most


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "default"},
        {"rope_type": "linear", "factor": 3.0},
        {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 40}
        | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_a_sharded_untied_model_as_transformers_saves_it(tmp_path, rope):
    torch.manual_seed(0)
    sizes = {"vocab_size": 90, "hidden_size": 40, "intermediate_size": 72, "head_dim": 16}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 1}
    rope = rope | {"rope_theta": 300.0}
    config = llama.LlamaConfig(**sizes, **counts, rope_parameters=rope, initializer_range=0.2)
    peer, tokens = llama.LlamaForCausalLM(config), torch.randint(90, (1, 70))
    peer.save_pretrained(tmp_path, max_shard_size="30KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    _, logits = example.Decoder(example.Llama(tmp_path)).feed(tokens[0].tolist())
    assert_allclose(logits, peer(tokens).logits[0, -1].detach(), atol=1e-4)
