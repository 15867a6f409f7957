import urllib.request

import soak
from prometheus_client.openmetrics import parser as strict_parser
from prometheus_client.parser import text_string_to_metric_families


def test_the_live_heap_does_not_grow(start):
    with start(*soak.FLAGS, *soak.TINY, log_level="debug") as server:
        warm, later = soak.one_round(server, 0, 8_000), soak.one_round(server, 1, 24_000)
        page = urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics").read().decode()
    # A leak of the smallest allocation, 32 bytes, in one request of ten would be more.
    assert warm.heap_bytes > 100_000 and later.heap_bytes - warm.heap_bytes < 64 * 1024
    for parse in (strict_parser.text_string_to_metric_families, text_string_to_metric_families):
        assert {family.name: family.type for family in parse(page)}["vllm:cache_config_info"] == "gauge"
