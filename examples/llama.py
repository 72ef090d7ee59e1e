"""Chat with a Llama model from Hugging Face, or fine-tune a LoRA adapter for it on a text file."""

import argparse
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from characters import read_text
from fitting import add_training_options, fit, positive
from llama_adapter import add_adapter, load_adapter, save_adapter, training_step
from llama_checkpoint import find_folder
from llama_model import WEIGHT_TYPES, Decoder, Llama
from llama_text import Text

import ngraph_ir as ng


def show(pieces: Iterable[str]) -> str:
    """Prints the pieces as they come, and gives them joined."""
    shown = []
    for piece in pieces:
        print(piece, end="", flush=True)
        shown.append(piece)
    print()
    return "".join(shown)


def chat(options: argparse.Namespace, folder: Path) -> None:
    def choose(logits: ng.Op) -> ng.Op:
        if not options.temperature:
            return ng.argmax(logits)
        limits = {"top_k": options.top_k, "top_p": options.top_p}
        return ng.categorical(logits / options.temperature, **limits)

    if not 0 <= options.temperature < np.inf:
        raise ValueError(f"the temperature must be 0 or more, not {options.temperature}")
    text, model = Text(folder), Llama(folder, options.weights)
    if options.adapter:
        load_adapter(model, options.adapter)
    decoder = Decoder(model, options.context, choose)
    messages = [{"role": "system", "content": options.system}] if options.system else []
    lines = (line.strip() for line in sys.stdin if line.strip())
    for line in lines if options.prompt is None else [options.prompt]:
        messages.append({"role": "user", "content": line})
        prompt = text.encode(line) if options.raw else text.encode_chat(messages)
        reply = show(text.stream(islice(decoder.generate(prompt), options.tokens), prompt))
        messages.append({"role": "assistant", "content": reply})
        if len(decoder.tokens) == decoder.context:
            print(f"[the context of {decoder.context} tokens is full]", file=sys.stderr)


def finetune(options: argparse.Namespace, folder: Path) -> None:
    if options.adapter.exists() or not options.adapter.parent.is_dir():
        raise ValueError(f"{options.adapter} is not a new file in an existing folder")
    if options.adapter.suffix != ".safetensors":
        raise ValueError(f"the name of the adapter must end in .safetensors: {options.adapter}")
    tokens = np.array(Text(folder).encode(read_text(options.text, options.encoding)))
    if len(tokens) < 2:
        raise ValueError(f"{options.text} has {len(tokens)} tokens, but training needs at least 2")
    model, transformer = Llama(folder, options.weights), ng.transformers.make_transformer()
    add_adapter(model, options.rank)
    rate = {"name": "cosine", "base_lr": options.rate, "max_iter": options.steps}
    step = training_step(model, rate, transformer)
    length = min(options.length, model.config.context, len(tokens) - 1)
    stretches = np.lib.stride_tricks.sliding_window_view(tokens, length + 1)

    def train() -> np.ndarray:
        losses = step(stretches[np.random.randint(len(stretches), size=options.batch)])
        if not np.isfinite(losses).all():
            raise ValueError("the loss is not finite; try a lower --rate")
        return losses

    fit(train, options.steps, options.plot)
    save_adapter(model, options.adapter, transformer)
    print(f"saved {options.adapter}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(run, summary: str) -> argparse.ArgumentParser:
        style = argparse.ArgumentDefaultsHelpFormatter
        own = commands.add_parser(run.__name__, help=summary, formatter_class=style)
        own.set_defaults(run=run)
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        own.add_argument("--model", default=name, help="a folder, or a name on Hugging Face")
        own.add_argument("--weights", choices=WEIGHT_TYPES, help="their type, if not as stored")
        return own

    add = command(chat, "stream a reply").add_argument
    add("prompt", nargs="?", help="if there is none, each line of the input is a turn of a chat")
    add("--system", help="the system message, if not the model's own")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    add("--adapter", type=Path, help="a file that finetune saved")
    add("--tokens", type=positive, default=256, help="the most in a reply")
    add("--context", type=positive, default=2048, help="the most tokens in a conversation")
    add("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    add("--top-k", type=positive, default=50, help="draw among so many tokens")
    add("--top-p", type=float, default=0.95, help="and among those that have this chance together")
    add("--seed", type=int, default=0, help="decides every random draw")

    training = command(finetune, "train an adapter")
    add_training_options(training, steps=100, plot="llama_loss.png")
    add = training.add_argument
    add("text", type=Path, help="the file to learn from")
    add("--encoding", default="utf-8-sig", help="that of the file")
    add("--adapter", type=Path, default="adapter.safetensors", help="the new file to save")
    add("--rank", type=positive, default=8, help="that of each change to a matrix")
    add("--rate", type=float, default=2e-3, help="the first learning rate")
    add("--batch", type=positive, default=2, help="stretches of the text in a step")
    add("--length", type=positive, default=128, help="tokens in a stretch")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    np.random.seed(options.seed)
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options, find_folder(options.model))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
