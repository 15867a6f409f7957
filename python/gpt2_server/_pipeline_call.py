"""Reads the arguments of transformers' pipeline, and does what they ask before and after a generation."""

from collections.abc import Mapping
from typing import Any

from . import _pipeline_settings as generation
from . import _tokens
from ._batches import Ask
from ._link import Link
from ._options import check_names
from ._pipeline_parts import Tokenizer

ENCODING = {"add_special_tokens", "max_length", "padding", "truncation"}
RETURNING = ("return_full_text", "return_tensors", "return_text", "return_type")
# The arguments that are not for `generate`.
OWN = {
    *("add_special_tokens", "padding", "truncation", "tokenizer_encode_kwargs", "handle_long_generation", "prefix"),
    *("continue_final_message", "clean_up_tokenization_spaces", "skip_special_tokens", "stop_sequence", *RETURNING),
    # These change only how transformers loads a model or schedules its work.
    *("batch_size", "framework", "num_workers", "tokenizer", "trust_remote_code", "use_fast"),
}
TRUNCATIONS = (None, False, True, "do_not_truncate", "longest_first", "only_first")
# Cleaning up removes the spaces from each of these in turn.
UNTIDY = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class Arguments:
    """Those of the constructor, or of one call. `settings` are for `generate`, and `own` for the pipeline."""

    def __init__(self, given: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        generation.check_known(given, OWN)
        self.settings = {name: value for name, value in given.items() if name not in OWN}
        self.own = {name: value for name, value in given.items() if name in OWN and value is not None}
        if returned := _return_type(self.own):
            self.own["return_type"] = returned
        if self.own.get("prefix"):
            self.own["prefix_tokens"] = len(tokenizer.encode(given["prefix"], bool(given.get("add_special_tokens"))))
        if self.own.get("handle_long_generation", "hole") != "hole":
            raise ValueError('`handle_long_generation` must be None or "hole"')
        check_names(self.own.get("tokenizer_encode_kwargs", ()), ENCODING)


def _return_type(own: Mapping[str, Any]) -> str | None:
    """The name of a member of transformers' `ReturnType`."""
    if "return_type" in own:
        if (name := getattr(own["return_type"], "name", None)) not in ("TENSORS", "NEW_TEXT", "FULL_TEXT"):
            raise TypeError("`return_type` must be one of transformers' ReturnType; `return_full_text` is simpler")
        return str(name)
    if len(given := [name for name in RETURNING if name in own]) > 1:
        raise ValueError(f"`{given[0]}` is mutually exclusive with `{given[1]}`")
    if "return_full_text" in own:
        return "FULL_TEXT" if own["return_full_text"] else "NEW_TEXT"
    # In transformers, False asks for the ids as True does.
    return "TENSORS" if "return_tensors" in own else None


class Call:
    """`options` are the fields for the server, and the methods do the rest."""

    def __init__(
        self, constructor: Arguments, call: Arguments, link: Link, tokenizer: Tokenizer, info: Mapping[str, Any]
    ) -> None:
        self._own = own = constructor.own | call.own
        self._tokenizer, self._context, self._is_bpe = (
            tokenizer,
            info["max_model_len"],
            "BPE" in info["tokenizer"]["kind"],
        )
        # Only a call's `max_length` reaches the tokenizer too, and there None does not undo the constructor's.
        given = dict(call.settings)
        length = {} if (tokens := given.pop("max_length", None)) is None else {"max_length": tokens}
        self._encoding = {name: own[name] for name in ENCODING & own.keys()} | length
        self._encoding |= own.get("tokenizer_encode_kwargs", {})
        if self._encoding.get("truncation") not in TRUNCATIONS:
            raise ValueError(f"`truncation` must be one of {TRUNCATIONS}")
        # transformers sizes the hole without that length.
        self._hole_settings = generation.stated(constructor.settings, given, tokenizer._stated)
        self._settings = generation.stated(constructor.settings, given | length, tokenizer._stated)
        if "stop_sequence" in call.own or ("stop_sequence" in own and "stop_strings" not in given):
            self._settings["stop_strings"] = own["stop_sequence"]
        generation.check_support(self._settings, link)
        self.options = generation.server_options(self._settings, own.get("prefix_tokens", 0), tokenizer.vocab_size)
        self.return_type: str = own.get("return_type", "FULL_TEXT")
        self.skips_special_tokens = bool(own.get("skip_special_tokens", True))
        self._cleans_up = own.get("clean_up_tokenization_spaces")
        if self._cleans_up is False and tokenizer.clean_up_tokenization_spaces and self.return_type != "TENSORS":
            raise ValueError("`clean_up_tokenization_spaces` can be turned off only in tokenizer_config.json")

    def continues(self, chat: list[Any]) -> bool:
        return bool(self._own.get("continue_final_message", bool(chat) and chat[-1].get("role") == "assistant"))

    def text_ids(self, prompt: str, ask: Ask) -> list[int]:
        text, encoding = self._own.get("prefix", "") + prompt, self._encoding
        ids = _tokens.encode(ask, text, encoding.get("add_special_tokens", True))
        # Given a `max_length` and nothing else, transformers' tokenizer truncates.
        excess = self._excess(ids, encoding.get("max_length") is not None and not encoding.get("padding"))
        if excess:
            # The tokens that were put around the text stay.
            bare = _tokens.encode(ask, text)
            start = next(at for at in range(len(ids) + 1) if ids[at : at + len(bare)] == bare)
            ids = ids[:start] + self._shortened(bare, excess) + ids[start + len(bare) :]
        return self._with_hole(ids)

    def chat_ids(self, chat: list[Any], ask: Ask) -> list[int]:
        ids = ask("/tokenize", {"messages": chat, "continue_final_message": self.continues(chat)})["tokens"]
        return self._with_hole(self._shortened(ids, self._excess(ids, False)))

    def _excess(self, ids: list[int], truncates_by_default: bool) -> int:
        truncation, most = self._encoding.get("truncation"), self._encoding.get("max_length")
        if (truncation is None and not truncates_by_default) or truncation in (False, "do_not_truncate"):
            return 0
        return max(0, len(ids) - int(self._tokenizer.model_max_length if most is None else most))

    def _shortened(self, ids: list[int], excess: int) -> list[int]:
        return ids[excess:] if self._tokenizer.truncation_side == "left" else ids[: max(0, len(ids) - excess)]

    def _with_hole(self, ids: list[int]) -> list[int]:
        if "handle_long_generation" not in self._own:
            return ids
        new: int = self._hole_settings.get("max_new_tokens") or (self._hole_settings.get("max_length") or -1) - len(ids)
        if new < 0:
            raise ValueError("the size of the hole is not known; set `max_new_tokens`")
        most: int = self._tokenizer.model_max_length
        if min(len(ids), most - new) >= self._context:
            # The tokenizer states no useful limit, so transformers would fail.
            most = self._context
        if len(ids) + new > most <= new:
            raise ValueError(f"a hole of {new} tokens leaves no room for a prompt in {most}; lower `max_new_tokens`")
        return ids[-(most - new) :] if len(ids) + new > most else ids

    def generate(self, ids: list[int], seed: int, ask: Ask) -> list[list[int]]:
        """Returns the prompt with each reply. Replies are padded to one length, as in transformers."""
        start = self.options.get("bos_token_id", self._tokenizer.bos_token_id)
        ids = ids or generation.id_list(start)
        if "max_new_tokens" not in self.options and len(ids) >= self.options["max_length"]:
            raise ValueError(
                f"the prompt leaves no room in a `max_length` of {self.options['max_length']}; set `max_new_tokens`"
            )
        replies = [reply.ids for reply in _tokens.generate(ask, ids, **{"seed": seed, **self.options})]
        ends, pad = self.options.get("eos_token_id", self._tokenizer._end_tokens), self._settings["pad_token_id"]
        # transformers' beam search takes a pad token of 0 for none.
        if ends and (pad is None or (pad == 0 and self.options["num_beams"] > 1)):
            pad = ends[0]
        padding = [pad] if ends and 0 <= pad < self._tokenizer.vocab_size else []
        return [ids + reply + padding * (max(map(len, replies)) - len(reply)) for reply in replies]

    def decode(self, ids: list[int], ask: Ask) -> str:
        text = _tokens.decode(ask, ids, self.skips_special_tokens)
        # transformers ignores the argument for BPE.
        if self._cleans_up and not self._is_bpe and not self._tokenizer.clean_up_tokenization_spaces:
            for pattern in UNTIDY:
                text = text.replace(pattern, pattern.strip())
        return text
