"""A checkpoint's tokenizer and its chat template."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama_checkpoint import read_json
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def _refuse(message: str) -> None:
    raise TemplateError(message)


class Text:
    def __init__(self, folder: Path) -> None:
        serialized = (folder / "tokenizer.json").read_bytes()
        self._tokenizer = Tokenizer.from_buffer(serialized)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings, template = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        config = read_json(settings) if settings.exists() else {}
        source = template.read_text("utf-8") if template.exists() else config.get("chat_template")
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}.get("default")
        self._template = source
        self._special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and token
        }

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """The tokens of a conversation, up to where the assistant's next reply begins."""
        if self._template is None:
            raise ValueError("the model has no chat template; use --raw to have it continue a text")
        # A template comes with a download, so it runs in a sandbox.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
        jinja.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
        try:
            text = jinja.from_string(self._template).render(
                messages=messages, add_generation_prompt=True, tools=None, **self._special
            )
        except TemplateError as error:
            raise ValueError(f"the model's chat template fails: {error}") from None
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def stream(self, tokens: Iterable[int], before: list[int]) -> Iterator[str]:
        """The text as it arrives. Whether it begins with a space may depend on what is `before`."""
        decoder = DecodeStream(before, skip_special_tokens=True)
        return (decoder.step(self._tokenizer, token) or "" for token in tokens)
