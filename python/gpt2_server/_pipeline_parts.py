"""The few parts of transformers' tokenizer and model that are used around a pipeline."""

from collections.abc import Mapping
from typing import Any

from . import _tokens
from ._batches import Ask

PADDING = {"pad_token": None, "pad_token_id": None, "padding_side": "left"}
# What transformers takes for a tokenizer that states no limit.
NO_LIMIT = int(1e30)


class Part:
    """Only the attributes about padding may be set, since no prompt is ever padded. Any other would be passed over."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(PADDING, **attributes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"gpt2_server's pipeline has no `{name}` here")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in PADDING:
            raise AttributeError(f"`{name}` cannot be set; give settings as arguments of the pipeline or the call")
        vars(self)[name] = value


class Tokenizer(Part):
    def __init__(self, ask: Ask, info: Mapping[str, Any]) -> None:
        stated = info["stated"]
        super().__init__(
            **{name: value for name, value in info.items() if name.startswith(("bos", "eos", "vocab", "chat"))},
            **{name: stated[name] for name in ("pad_token_id", "truncation_side", "clean_up_tokenization_spaces")},
            model_max_length=stated["model_max_length"] or NO_LIMIT,
            _ask=ask,
            _stated=stated,
            _end_tokens=info["end_token_ids"],
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "truncation_side" and value not in ("left", "right"):
            raise ValueError('`truncation_side` must be "left" or "right"')
        if name in ("truncation_side", "model_max_length"):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return _tokens.encode(self._ask, text, add_special_tokens)

    def decode(self, token_ids: int | list[int], skip_special_tokens: bool = False) -> str:
        return _tokens.decode(self._ask, [token_ids] if isinstance(token_ids, int) else token_ids, skip_special_tokens)


def model_part(tokenizer: Tokenizer) -> Part:
    config = Part(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    return Part(config=config, generation_config=config)
