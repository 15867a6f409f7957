"""Connections are kept, and one that the other side has closed harms no call."""

import http.client
import time

import gpt2_server
import pytest
from gpt2_server import Model
from processes import eventually, metric
from server import ROOT

PLAIN = ROOT / "tests/fixtures/plain"


@pytest.fixture
def connects(monkeypatch):
    made, connect = [], http.client.HTTPConnection.connect
    monkeypatch.setattr(http.client.HTTPConnection, "connect", lambda self: (made.append(self), connect(self))[1])
    return made


def test_calls_streams_and_refusals_share_one_connection(connects):
    with Model(PLAIN) as model:
        for _ in range(3):
            model.score("a")
            list(model.generate("a", stream=True))
            assert model.embed(" a" * 300, on_error="null").error
    assert len(connects) == 1


def test_a_long_list_needs_no_more_connections_than_run_at_once(connects):
    generator = gpt2_server.pipeline(model=PLAIN, max_new_tokens=1)
    assert len(generator(["a"] * 300)) == 300 and len(connects) <= 64
    generator.close()


def test_a_dropped_stream_is_cancelled_and_spoils_no_later_call(tiny_url):
    model = Model.connect(tiny_url)
    expected, stream = (
        model.score("a"),
        model.generate("a", stream=True, max_tokens=16384, context_overflow="slide", ignore_eos=True),
    )
    next(stream)
    del stream
    assert model.score("a") == expected
    eventually(lambda: metric(tiny_url, "", "gpt2_model_sequences_running") == 0)


def test_a_connection_that_the_server_closed_is_replaced(serving, connects):
    with serving("--model", PLAIN, "--client-timeout", "1") as url:
        model = Model.connect(url)
        expected = model.score("a")
        time.sleep(1.5)
        assert model.score("a") == expected and len(connects) == 2
