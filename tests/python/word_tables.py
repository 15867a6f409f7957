"""The texts that `make_tables.py` drew, with transformers' figures, and tables that hold them."""

import json
import math

from server import ROOT

PLAIN = ROOT / "tests/fixtures/plain"
CASES = json.loads((ROOT / "tests/fixtures/tables.json").read_text(encoding="utf-8"))["sentences"]
for part in (part for case in CASES for part in case["rows"] + case["words"]):
    part["surprisal"] = None if part["logprob"] is None else -part["logprob"] / math.log(2)


def reading_table(draws, readers):
    """The columns of a table with a row for each reader and word, and each row's expected figures.

    With several readers, all but the first skip some words, and the rows come in any order.
    """
    first_place = draws.choice([0, 1])
    rows = [
        (reader, f"item {item}", place, figures)
        for reader in range(readers)
        for item, case in enumerate(CASES)
        for place, figures in enumerate(case["rows"], first_place)
        if reader == 0 or draws.random() < 0.8
    ]
    if readers > 1:
        draws.shuffle(rows)
    reader, item, place, expected = map(list, zip(*rows, strict=True))
    words = [draws.choice(["", "", "\t"]) + row["text"] + draws.choice(["", "", " "]) for row in expected]
    return {"reader": reader, "item": item, "place": place, "word": words}, expected
