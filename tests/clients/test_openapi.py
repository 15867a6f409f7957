"""Requests generated from the OpenAPI document: no 5xx, and every reply is as the document says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import requests

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
STREAM = "/generate_stream"
CALL = {"tools": [{"name": "f"}, {"name": "g"}], "tool_choice": "required", "stream": True}


def test_schemathesis_finds_no_fault(tiny_url, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{tiny_url}/openapi.json", "--checks", CHECKS]
    options = ["--seed", "1", "--max-examples", "60", "--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
    hooks = {"SCHEMATHESIS_HOOKS": "event_data", "PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run([*command, *options], cwd=tmp_path, env={**os.environ, **hooks}, check=True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (STREAM, {"inputs": "a", "parameters": {"max_new_tokens": 4}}),
        (STREAM, {"inputs": "a", "parameters": {"max_new_tokens": 4, "details": True, "top_n_tokens": 2, "top_k": 9}}),
        ("/v1/responses", {"input": "a", "max_output_tokens": 4, "top_logprobs": 1, "stream": True}),
        ("/v1/responses", {"input": "a", **CALL}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}], **CALL}),
    ],
)
def test_each_events_data_is_as_the_document_says(tiny_url, path, body):
    document = requests.get(f"{tiny_url}/openapi.json").json()
    schema = document["paths"][path]["post"]["responses"]["200"]["content"]["text/event-stream"]["schema"]
    validator = jsonschema_rs.validator_for({**schema, "components": document["components"]})
    lines = requests.post(tiny_url + path, json=body).content.splitlines()
    events = [json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")]
    assert events and not validator.is_valid({})
    for event in events:
        validator.validate(event)
