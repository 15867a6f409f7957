import urllib.request
from itertools import pairwise
from statistics import median

import soak
from prometheus_client.openmetrics import parser as strict_parser
from prometheus_client.parser import text_string_to_metric_families


def test_the_live_heap_does_not_grow(start, monkeypatch):
    # glibc counts what its per-thread caches hold as live.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    with start(*soak.FLAGS, *soak.TINY, log_level="debug") as server:
        heaps = [soak.one_round(server, number, 5_000).heap_bytes for number in range(6)]
        page = urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics").read().decode()
    # A leak shows in every round, and a cache that fills in few. The smallest allocation, 32 bytes, lost in one
    # request of ten would be twice this.
    assert heaps[0] > 100_000 and median(after - before for before, after in pairwise(heaps)) < 8_000, heaps
    for parse in (strict_parser.text_string_to_metric_families, text_string_to_metric_families):
        assert {family.name: family.type for family in parse(page)}["vllm:cache_config_info"] == "gauge"
