import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from tests.unit.files import problems, write
from tfrun.config.job_file import read_job_file
from tfrun.config.schema import job_file_schema

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads(json.dumps(job_file_schema()))


def fits(text):
    return Draft7Validator(SCHEMA).is_valid(YAML(typ="safe").load(text))


def test_schema_is_valid():
    Draft7Validator.check_schema(SCHEMA)


def test_published_schema_is_current():
    published = json.loads((ROOT / "docs" / "job.schema.json").read_text())
    assert published == SCHEMA, "run: tfrun schema > docs/job.schema.json"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param((ROOT / "src/tfrun/cli/templates/tfrun.yaml.txt").read_text(), id="starter"),
        "{$schema: job.schema.json, version: 1, x-mine: [1], name: a.1, backend: k8s}",
        "{command: [python, -u, 3], max-restarts: 0, timeout: none, grace: 1.5, chief: true}",
        "{cpus: 500m, memory: 4Gi, gpus: 1}",
        "{cpus: {ps: 8}, memory: {worker: 1.5 GiB}, gpus: [1, evaluator=0]}",
        "{cpus: ps=8, memory: ps=8Gi, gpus: evaluator=1}",
        "env: {A: 1, B: true, C: text, D: }",
        "env: [A=1, B=2]",
        "{env: A=1, input: data=./data}",
        "{pip: pandas, requirements: [a.txt], input: {data: 's3://b/k'}}",
        "roles: {chief: , worker: 4, ps: {count: 2, memory: 1Gi, env: {A: 1}, args: --x}}",
        "profiles: {big: {workers: 8, roles: {ps: 2}}, plain: }",
    ],
)
def test_schema_accepts_what_the_reader_accepts(text):
    read_job_file(write("job.yaml", text))
    assert fits(text)


@pytest.mark.parametrize(
    "text",
    [
        "wrokers: 2",
        "workers: -1",
        "memory: 4",
        "memory: 4x",
        "memory: {wroker: 1Gi}",
        "gpus: wroker=1",
        "roles: {wroker: 1}",
        "roles: {ps: {timeout: 1}}",
        "env: {A: [1]}",
        "name: a/b",
        "backend: mesos",
        "file: other.yaml",
        "version: 2",
    ],
)
def test_schema_refuses_what_the_reader_refuses(text):
    assert problems(read_job_file, write("job.yaml", text))
    assert not fits(text)
