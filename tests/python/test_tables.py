"""`Model.score_table`: what it keeps of a table, where it stops, and how much work it asks for."""

import io
import random

import gpt2_server
import pandas
import polars
import pyarrow
import pytest
from gpt2_server import Model
from processes import metric
from word_tables import CASES, reading_table

DOG = ["The", "dog", "barked."]


@pytest.fixture
def tiny(exact_url):
    return Model.connect(exact_url)


def test_gpt2_gives_each_reader_transformers_figures(gpt2_url):
    gpt2 = Model.connect(gpt2_url)
    table = pandas.DataFrame(
        {"item": 1, "place": [3, 3, 1, 1, 2, 2], "word": [*DOG[2:] * 2, "The", "The", "dog", "dog"]}
    )
    scored = gpt2.score_table(table, "word", group_by="item", order_by="place")
    assert list(scored.surprisal) == pytest.approx([17.13, 17.13, 4.73, 4.73, 12.35, 12.35], abs=0.01)
    assert gpt2.score("The dog barked. ", by="words")[-1].surprisal == pytest.approx(17.13, abs=0.01)


def test_pandas_keeps_its_columns_types_and_index(tiny):
    index = pandas.MultiIndex.from_tuples([("b", 2), ("b", 1), ("a", 1), ("b", 1)], names=["item", "place"])
    columns = {0: pandas.Categorical(["dog", "The", "Rain", "The"]), "surprisal": pandas.array([1, None, 3, 4], "Int8")}
    table = pandas.DataFrame(columns, index)
    before, scored = table.copy(), tiny.score_table(table, 0, group_by="item", order_by="place")
    assert table.equals(before) and scored.iloc[:, :2].equals(table.rename(columns={"surprisal": "input_surprisal"}))
    assert list(scored.columns[2:]) == ["scored_tokens", "logprob", "surprisal", "perplexity"]
    the, dog = (row.surprisal for row in tiny.score("The dog", by="words"))
    assert list(scored.surprisal) == pytest.approx([dog, the, tiny.score("Rain").surprisal, the])


def test_words_come_with_their_rows_own_columns(tiny):
    table = pandas.DataFrame({"item": [7, 3, 5], "text": ["A mill", "", "It rained today"]}, ["x", "y", "z"])
    words = tiny.score_table(table, "text", by="words")
    assert words.loc["y", "item"] == 3 and words.loc["y"][2:].isna().all()
    words = words.drop("y")
    assert list(zip(words.index, words["item"], words.position, words.word, strict=True)) == [
        *(("x", 7, *each) for each in enumerate(["A", "mill"], 1)),
        *(("z", 5, *each) for each in enumerate(["It", "rained", "today"], 1)),
    ]


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("by", ["totals", "tokens"])
def test_each_kind_of_table_comes_back_as_that_kind(tiny, rows, by):
    arrow = pyarrow.table({"item": [1, 1, 1], "word": ["The", None, "dog"]}, metadata={"study": "one"}).slice(0, rows)
    options = {"group_by": "item", "by": by, "missing": "empty", "alternatives": 2, "entropy": True}
    expected = tiny.score_table(arrow, "word", **options)
    assert expected.schema.metadata == {b"study": b"one"} and expected.schema.field("rank").type == pyarrow.int64()
    assert expected["surprisal"].null_count == (rows > 0)
    eager, batch = polars.from_arrow(arrow), pyarrow.record_batch(arrow.to_pydict(), schema=arrow.schema)
    for table, as_arrow in [
        (batch, lambda scored: scored),
        (eager, polars.DataFrame.to_arrow),
        (eager.lazy(), lambda scored: scored.collect().to_arrow()),
        (arrow.to_pandas(), lambda scored: pyarrow.Table.from_pandas(scored, preserve_index=False)),
    ]:
        scored = tiny.score_table(table, "word", **options)
        assert type(scored) is type(table) and as_arrow(scored).to_pylist() == expected.to_pylist()


@pytest.mark.parametrize(
    ("columns", "named", "message", "remedies"),
    [
        ({"word": DOG}, {}, "`isolated`.*`group_by`", [{"isolated": True}, {"one_text": True}]),
        ({"word": DOG * 2, "g": 1}, {"group_by": "g"}, "repeats itself.*`order_by`", [{"allow_repeats": True}]),
        ({"word": sorted(DOG * 2), "g": 1}, {"group_by": "g"}, "each of its words", [{"allow_repeats": True}]),
        ({"word": DOG, "g": [1, 2, 1]}, {"group_by": "g"}, "row 2.*comes again", []),
        ({"word": DOG, "g": [1, None, 1]}, {"group_by": "g"}, "row 1.*lacks a value", []),
        ({"word": DOG, "at": [1, 2, 4]}, {"order_by": "at"}, "row 2.*row 1.*`allow_gaps`", [{"allow_gaps": True}]),
        ({"word": DOG, "at": [1, 2, 2]}, {"order_by": "at"}, "row 2.*row 1", []),
        ({"word": DOG, "at": [1, None, 2]}, {"order_by": "at"}, "row 1.*number", []),
        ({"word": ["A", "NA"]}, {"one_text": True}, "row 1.*`missing`", [{"missing": "text"}, {"missing": "empty"}]),
        ({"word": ["A", None]}, {"one_text": True}, "row 1.*keep_default_na", [{"missing": "empty"}]),
    ],
)
def test_two_readings_stop_it_until_one_is_chosen(tiny, columns, named, message, remedies):
    table = pandas.DataFrame(columns)
    for on_error in ("raise", "null"):
        with pytest.raises(gpt2_server.RequestError, match=message):
            tiny.score_table(table, "word", on_error=on_error, **named)
    for remedy in remedies:
        assert tiny.score_table(table, "word", **named, **remedy).surprisal[0] > 0


def test_a_word_that_pandas_took_for_a_null_is_not_dropped(tiny):
    table = pandas.read_csv(io.StringIO("word\nNone\nof\nthem"))
    with pytest.raises(gpt2_server.RequestError, match="keep_default_na"):
        tiny.score_table(table, "word", one_text=True, missing="text")


def test_a_list_of_single_words_needs_isolated(tiny):
    with pytest.raises(gpt2_server.RequestError, match=r"isolated=True.*score_table"):
        tiny.score(pandas.Series(DOG))
    assert tiny.score(DOG, isolated=True) == [tiny.score(word) for word in DOG]
    assert len(tiny.score(DOG, context="A")) == 3 and len(tiny.score([f"a {n}" for n in range(128)] + DOG * 30)) == 218


def test_a_stop_comes_before_any_work_and_each_text_is_scored_once(tiny, exact_url):
    def tokens_read():
        return metric(exact_url, "", "gpt2_prompt_tokens_total")

    columns, expected = reading_table(random.Random(5), 1)
    one, options = pandas.DataFrame(columns), {"group_by": ["reader", "item"], "order_by": "place", "allow_gaps": True}
    one["word"] = one.word.str.strip()
    many = pandas.concat([one.assign(reader=n, place=one.place + 1000 * n) for n in range(60)])
    many, counts = many.sample(frac=1, random_state=1), [tokens_read()]
    for table in (one, many):
        scored = tiny.score_table(table, "word", **options)
        bits = [expected[row]["surprisal"] or 0 for row in table.index]
        assert list(scored.surprisal.fillna(0)) == pytest.approx(bits, abs=2e-3)
        counts.append(tokens_read())
    many.iloc[-1, many.columns.get_loc("word")] = "NA"
    with pytest.raises(gpt2_server.RequestError, match=f"row {len(many) - 1}"):
        tiny.score_table(many, "word", **options)
    # A check counts as one token.
    assert 0 < counts[2] - counts[1] <= counts[1] - counts[0] + 10 and tokens_read() - counts[2] <= 10


def test_pairs_may_share_their_text_and_a_null_may_get_a_reason(tiny):
    table = pandas.DataFrame({"text": ["is here.", None, ""], "one": "The key", "two": "The keys"})
    scored = tiny.score_table(table, ["text", "text"], context_column=table.columns[1:], on_error="null")
    assert scored.two_surprisal[0] == tiny.score("is here.", context="The keys").surprisal != scored.one_surprisal[0]
    assert list(scored.error.fillna("")) == ["", "input: is null", ""]


def test_pairs_with_an_empty_or_refused_text_have_no_verdict(tiny):
    first, second = CASES[:2]
    table = pandas.DataFrame({"good": [first["text"], "", "a" * 40_000], "bad": second["text"]})
    scored = tiny.score_table(table, ["good", "bad"], on_error="null")
    bits = [sum(word["surprisal"] for word in case["words"]) for case in (first, second)]
    assert scored.difference[0] == pytest.approx(bits[1] - bits[0], abs=1e-2)
    assert list(scored.correct.isna()) == [False, True, True] and list(scored.error.isna()) == [True, True, False]
    with pytest.raises(gpt2_server.RequestError, match=r"item 2: .*word boundary"):
        tiny.score_table(table, ["good", "bad"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"column": "Word"}, "no column named 'Word'; it has 'word', 'n'"),
        ({"column": "n", "isolated": True}, "row 0: 'n' holds 0.5"),
        ({"column": "word", "group_by": "word"}, "own column"),
        ({"column": "word", "context": "n"}, "context_column"),
        ({"column": "word", "groupby": "n"}, "`groupby` is not a setting"),
        ({"column": ["word", "n"], "by": "words"}, "totals"),
        ({"column": "word", "group_by": "n", "context_column": "n"}, "no context"),
    ],
)
def test_a_mistaken_call_is_not_passed_over(tiny, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny.score_table(pandas.DataFrame({"word": DOG, "n": 0.5}), **arguments)
