"""Input past a limit is refused in words, by a process that has little memory and little time."""

import resource
import subprocess
from pathlib import Path

import pytest

from tests.conformance.jobs import DEADLINE_S

MEMORY_BYTES, PROCESSOR_S = 512 * 2**20, 20
ALIASES = "".join(f"k{level}: &k{level} [{', '.join([f'*k{level - 1}'] * 9)}]\n" for level in range(1, 20))
MERGES = "".join(f"k{level}: &k{level} {{<<: [{', '.join([f'*k{level - 1}'] * 9)}]}}\n" for level in range(1, 20))
TFJOB = """apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: big}
spec:
  tfReplicaSpecs:
    Worker:
      replicas: 999999999
      template: {spec: {containers: [{name: tensorflow, image: python, command: [python, train.py]}]}}
"""
FILE = ("-f", "job.yaml")
PAST_A_LIMIT = {
    "endless job file": (("-f", "/dev/zero"), "", "over the limit of 4"),
    "endless env file": (("--env-file", "/dev/zero", "train.py"), "", "over the limit of 4"),
    "nesting": (FILE, "env: " + "[" * 100_000, "64 levels deep"),
    "aliases": (FILE, f"k0: &k0 x\n{ALIASES}", "500000 values"),
    "merges": (FILE, f"k0: &k0 {{a: b}}\n{MERGES}", "500000 values"),
    "alias of itself": (FILE, "env: &loop [*loop]", "64 levels deep"),
    "tasks": (("-w", "999999999", "train.py"), "", "10000"),
    "tasks of a TFJob": (FILE, TFJOB, "10000"),
    "TF_CONFIG": (("-w", "9000", "train.py"), "", "TF_CONFIG"),
    "variable": (FILE, f"script: train.py\nenv: {{BIG: {'x' * 200_000}}}", "BIG"),
}


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_S, PROCESSOR_S))


@pytest.mark.parametrize(("flags", "text", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_refusal_is_cheap_and_clear(flags, text, words):
    Path("train.py").write_text("print('trained')")
    Path("job.yaml").write_text(text)
    command = ["tfrun", "run", "--dry-run", *flags]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=_cap, timeout=DEADLINE_S)

    assert result.returncode == 2, result.stderr[-2000:]
    assert words in result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stderr) < 1000
