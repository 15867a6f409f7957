"""Requests generated from the OpenAPI document: no 5xx, and every reply is as the document says."""

import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_fault(tiny_url, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{tiny_url}/openapi.json", "--checks", CHECKS]
    options = ["--seed", "1", "--max-examples", "60", "--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
