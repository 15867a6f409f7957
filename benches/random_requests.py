"""Makes requests that are within the server's limits, from tiny to as costly as those limits allow."""

import json
from collections.abc import Callable
from random import Random
from typing import Any

MAX_BODY_BYTES = 2 << 20
MAX_GRAMMAR_BYTES = 32 << 10
WORDS = [" the", " river", "a", " 12", "\n", "é", " 日本", "😀", '"', "\\", " <|endoftext|>", "====", "  ", "\x01"]
ATOMS = ["a", "b", ".", r"\w", r"\d", r"\s", r"\pL", "[a-z]", "[^x]", "é", "(?i:k)", "[ab]"]

Body = dict[str, Any]
Request = tuple[str, Body]


def size(random: Random, most: int) -> int:
    """From 1 to `most`, evenly on a logarithmic scale, and now and then `most` itself."""
    return most if random.random() < 0.05 else max(1, round(most ** random.random()))


def text(random: Random, most_bytes: int) -> str:
    phrase = "".join(random.choices(WORDS, k=size(random, 30))) + " x"
    length = size(random, most_bytes)
    return (phrase * (1 + length // len(json.dumps(phrase))))[:length]


def pattern(random: Random, depth: int = 4) -> str:
    if depth == 0 or random.random() < 0.2:
        return random.choice(ATOMS)
    inner = pattern(random, depth - 1)
    repeats = size(random, max(1, MAX_GRAMMAR_BYTES // (len(inner.encode()) + 3)))
    forms: list[Callable[[], str]] = [
        lambda: f"({inner}){random.choice('?*+')}",
        lambda: f"({inner}){{{random.randint(0, 1)},{size(random, 5000)}}}",
        lambda: f"({inner})*a({inner}){{{size(random, 60)}}}",
        lambda: f"({inner})?" * repeats,
        lambda: "|".join(f"{index}{inner}" for index in range(1 + repeats // 3)),
        lambda: inner + pattern(random, depth - 1),
    ]
    result = random.choice(forms)()
    return result if len(result.encode()) <= MAX_GRAMMAR_BYTES else inner


def schema(random: Random, depth: int = 3) -> Body:
    leaves: list[Callable[[], Body]] = [
        lambda: {"type": "string", "maxLength": size(random, 100_000)},
        lambda: {"type": "string", "pattern": pattern(random, 2)},
        lambda: {"type": "string", "format": random.choice(["date-time", "email", "uuid", "ipv6", "duration"])},
        lambda: {"type": "integer", "maximum": size(random, 10**15), "multipleOf": size(random, 9999)},
        lambda: {"type": "number", "minimum": -random.random(), "maximum": size(random, 10**12)},
        lambda: {"enum": [text(random, 12) + str(index) for index in range(size(random, 1000))]},
        lambda: {"const": text(random, 20_000)},
        lambda: {"type": "null", "default": [json.loads("[" * 20 + "]" * 20)] * size(random, 700)},
        lambda: {"$ref": "#"},
        lambda: {},
    ]
    if depth == 0 or random.random() < 0.2:
        return random.choice(leaves)()
    inner = schema(random, depth - 1)
    names = [f"p{index}" for index in range(size(random, max(1, MAX_GRAMMAR_BYTES // (len(json.dumps(inner)) + 24))))]
    forms: list[Callable[[], Body]] = [
        lambda: {"type": "array", "items": inner, random.choice(["minItems", "maxItems"]): size(random, 100_000)},
        lambda: {"type": "object", "properties": dict.fromkeys(names, inner), "required": names[::2]},
        lambda: {"type": "object", "additionalProperties": inner},
        lambda: {random.choice(["anyOf", "allOf"]): [inner, schema(random, depth - 1)]},
        lambda: {"allOf": [{"anyOf": [{"required": [name]}, {"required": [name + "x"]}]} for name in names[:40]]},
    ]
    result = random.choice(forms)()
    return result if len(json.dumps(result)) <= MAX_GRAMMAR_BYTES else inner


def sampling(random: Random) -> Body:
    options: Body = {
        "n": size(random, 128),
        "stream": True,
        "stop": [text(random, 250) for _ in range(size(random, 16))],
        "logit_bias": {str(token): 1 for token in range(size(random, 384))},
        "truncate_prompt_tokens": size(random, 200),
        "context_overflow": "slide",
        "prompt_overflow": "window",
        "token_healing": True,
        "repetition_penalty": 1.2,
        "top_p": 0.9,
    }
    chosen = {name: value for name, value in options.items() if random.random() < 0.3}
    return {"max_tokens": size(random, random.choice([16, 16_384])), "seed": random.randrange(99), **chosen}


def texts(random: Random) -> list[str]:
    count = size(random, 4096)
    return [text(random, MAX_BODY_BYTES // 2 // count)] * count


def completion(random: Random) -> Body:
    prompt = random.choice([text(random, 300), texts(random), [random.randrange(384)] * size(random, 500_000)])
    scoring = {"echo": random.random() < 0.5, "logprobs": random.choice([None, 0, 20, 20, -1])}
    return {"prompt": prompt, **scoring, **sampling(random)}


def chat(random: Random) -> Body:
    messages = [{"role": ["user", "assistant"][index % 2], "content": part} for index, part in enumerate(texts(random))]
    scoring = random.choice([{}, {"logprobs": True, "top_logprobs": 20}])
    return {"messages": messages, **scoring, **sampling(random)}


def constrained(random: Random) -> Body:
    forms: list[Callable[[], Body]] = [
        lambda: {"guided_regex": pattern(random)},
        lambda: {"guided_json": schema(random)},
        lambda: {"guided_choice": [text(random, 12) + str(index) for index in range(size(random, 1024))]},
    ]
    sizes = {"max_tokens": size(random, 100), "n": random.choice([1, 1, size(random, 32)])}
    return {"prompt": "a", "stream": random.random() < 0.3, **sizes, **random.choice(forms)()}


def beams(random: Random) -> Body:
    width = 1 + size(random, 31)
    extras: Body = {"guided_regex": pattern(random, 2), "logprobs": 20, "n": size(random, width), "stream": True}
    chosen = {name: value for name, value in extras.items() if random.random() < 0.3}
    prompts = [text(random, 60)] * size(random, 4096 // width)
    return {"prompt": prompts, "num_beams": width, "max_tokens": size(random, 60), **chosen}


def surprisal(random: Random) -> Body:
    options = {"context": text(random, 900_000), "separator": text(random, 9000), "stride": size(random, 255)}
    options["entropy"] = True
    chosen = {name: value for name, value in options.items() if random.random() < 0.3}
    return {"input": texts(random), "summary_only": random.random() < 0.5, **chosen}


def suggestions(random: Random) -> Body:
    return {
        "prompt": text(random, MAX_BODY_BYTES // 2),
        "n": size(random, 10),
        "words": size(random, 8),
    }


def hugging_face(random: Random) -> Body:
    extras: Body = {"details": True, "top_n_tokens": 20, "return_full_text": True, "best_of": size(random, 128)}
    chosen = {name: value for name, value in extras.items() if random.random() < 0.4}
    parameters = {"max_new_tokens": size(random, 300), "do_sample": True, "truncate": size(random, 200), **chosen}
    inputs = random.choice([text(random, MAX_BODY_BYTES // 2), texts(random)])
    return {"inputs": inputs, "parameters": parameters, "stream": random.random() < 0.3}


def response(random: Random) -> Body:
    items = [{"role": "user", "content": part} for part in texts(random)]
    options = {"top_logprobs": random.choice([0, 20]), "stream": random.random() < 0.5, "truncation": "auto"}
    return {"input": items, "instructions": text(random, 900), **options}


def pooled(random: Random) -> Body:
    return {"input": texts(random), "truncate_prompt_tokens": 9}


def layer_vectors(random: Random) -> Body:
    pooling, layer = random.choice(["tokens", "words"]), random.choice([0, 1, "all", [1, -1]])
    encoding = random.choice(["float", "base64"])
    return {"input": texts(random), "pooling": pooling, "layer": layer, "encoding_format": encoding}


def hosted_task(random: Random) -> Body:
    return random.choice([hugging_face(random), {"inputs": texts(random)}])


#: For each route that takes POST, the functions that make its bodies.
MAKERS: dict[str, list[Callable[[Random], Body]]] = {
    "/": [hugging_face],
    "/admin/reload": [lambda _: {}],
    "/classify": [pooled],
    "/detokenize": [lambda random: {"tokens": [random.randrange(384)] * size(random, 400_000)}],
    "/generate": [hugging_face, lambda random: {"prefix": text(random, 900), "nsamples": size(random, 128)}],
    "/generate_stream": [hugging_face],
    "/models/{model}": [hugging_face],
    "/models/{model}/pipeline/{task}": [hosted_task],
    "/models/{model}/v1/chat/completions": [chat],
    "/models/{model}/v1/completions": [completion],
    "/pipeline/{task}/{model}": [hosted_task],
    "/tokenize": [lambda random: {"prompt": text(random, MAX_BODY_BYTES - 1000)}],
    "/v1/chat/completions": [chat],
    "/v1/completions": [completion, constrained, beams],
    "/v1/embeddings": [pooled, layer_vectors],
    "/v1/responses": [response],
    "/v1/suggestions": [suggestions],
    "/v1/surprisal": [surprisal],
}
