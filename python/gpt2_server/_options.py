"""The settings of each kind of call, and the check of their names."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, TypedDict

from ._fields import ClassifyingFields, EmbeddingFields, ScoringFields
from ._fields import Options as Options


class Scoring(ScoringFields, total=False):
    progress: bool | None


class TableScoring(Scoring, total=False):
    missing: Literal["text", "empty"] | None
    allow_gaps: bool | None
    allow_repeats: bool | None


class Embedding(EmbeddingFields, total=False):
    progress: bool | None


class Classifying(ClassifyingFields, total=False):
    progress: bool | None


class Reading(TypedDict, total=False):
    cache_salt: str | None
    add_special_tokens: bool | None
    truncate_prompt_tokens: int | None


NAMES = frozenset(Options.__annotations__)


def check_names(given: Iterable[str], known: Collection[str] = NAMES) -> None:
    """The server only reports a field that it does not know, where a caller expects an error."""
    for name in given:
        if name not in known:
            hint = "".join(f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, known, 1, 0.8))
            raise TypeError(f"`{name}` is not a setting that gpt2-server supports{hint}")


def with_schemas(options: Mapping[str, Any]) -> dict[str, Any]:
    """Puts its JSON schema in the place of a pydantic class."""
    fields = dict(options)
    for name in ("response_format", "guided_json"):
        if isinstance(kind := fields.get(name), type):
            if not hasattr(kind, "model_json_schema"):
                raise TypeError(f"`{name}` takes a dict or a class of pydantic 2, and {kind.__name__} is neither")
            schema = kind.model_json_schema()
            # A class ignores other members, so its schema allows them, and the model would ramble on in those.
            for each in (schema, *schema.get("$defs", {}).values()):
                if "properties" in each:
                    each.setdefault("additionalProperties", False)
            fields[name] = (
                schema if name == "guided_json" else {"type": "json_schema", "json_schema": {"schema": schema}}
            )
    return fields
