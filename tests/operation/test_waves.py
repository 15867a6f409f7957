import re

import pytest
import waves
from deployment import Deployment
from server import ROOT


@pytest.mark.parametrize(("model", "width"), [("plain", 48), ("odd", 35)])
def test_random_waves_stay_within_the_least_limit(start, model, width, tmp_path):
    deployment = Deployment(tmp_path, width)
    flags = ["--model", str(ROOT / "tests/fixtures" / model), "--threads", "1", *deployment.flags]
    with pytest.raises(RuntimeError) as refusal:
        start(*flags, "--memory-limit", "1MiB")
    least = int(re.search(r"works is (\d+)MiB", str(refusal.value))[1])
    with start(*flags, "--memory-limit", f"{least}MiB") as server:
        findings = waves.run(server, deployment, seed=len(model), waves=10, wave_seconds=2)
    assert findings.faults == []
    assert 10 << 20 < findings.peak_bytes <= least << 20
    assert findings.statuses["200"] > 10, findings.statuses
