import json
import os

import pytest

from tests.unit.config.plans import plan, plan_of_file, roles
from tests.unit.files import problems, write
from tfrun.core.job import Program, RoleSpec


def test_roles_have_their_own_resources_variables_and_program():
    found = plan_of_file("""
        script: train.py
        args: --lr 0.1
        cpus: 2
        env: {MODE: fast, LEVEL: 1}
        roles:
          chief:
          worker: {count: 3, gpus: 1, cpus: 4, args: [--quiet]}
          ps: {count: 2, memory: 8Gi, command: serve --port 1, env: {LEVEL: 2}}
          evaluator: {module: app.evaluate}
    """)
    script, env = os.path.abspath("train.py"), {"MODE": "fast", "LEVEL": "1"}
    assert found.spec.roles == (
        RoleSpec("chief", 1, Program("script", script, ("--lr", "0.1")), cpus=2, env=env),
        RoleSpec("worker", 3, Program("script", script, ("--quiet",)), cpus=4, gpus=1, env=env),
        RoleSpec("ps", 2, Program("command", "serve", ("--port", "1")), memory_bytes=2**33, env={**env, "LEVEL": "2"}),
        RoleSpec("evaluator", 1, Program("module", "app.evaluate"), env=env),
    )


def test_limits_reach_the_policy_under_either_spelling():
    policy = plan_of_file("{script: train.py, max-restarts: 0, hang_timeout: 5m, start_timeout: none}").spec.policy
    assert (policy.max_restarts, policy.hang_timeout_s, policy.start_timeout_s, policy.grace_s) == (0, 300, None, 5)


def test_scalars_stay_as_typed():
    typed = ["on", "no", "010", "1.10", "1e3", "0x1F", "2024-01-02", "12:30", "True", "null"]
    env = ", ".join(f"V{index}: {word}" for index, word in enumerate(typed))
    found = plan_of_file(f"script: train.py\nworkers: 010\nargs: [{', '.join(typed)}]\nenv: {{{env}, ON: ''}}")
    [worker] = found.spec.roles
    assert (worker.count, list(worker.program.args), list(worker.env.values())) == (10, typed, [*typed, ""])


def test_paths_start_from_the_file():
    script = write("jobs/train.py")
    write("jobs/a.env", "A=1\nB=1")
    [worker] = plan(file=write("jobs/job.yaml", "script: train.py\nenv: {B: 2}\nenv_file: a.env")).spec.roles
    assert (worker.program.target, worker.env) == (script, {"A": "1", "B": "2"})


def test_anchors_merges_and_empty_keys():
    found = plan_of_file("""
        ---
        x-big: &big {cpus: 8, memory: 1Gi}
        script: train.py
        timeout:
        roles:
          ps: {cpus: 1, <<: *big}
        ---
    """)
    assert (roles(found)["ps"].cpus, roles(found)["ps"].memory_bytes, found.spec.policy.timeout_s) == (1, 2**30, None)


def test_json_with_tabs_and_escapes_is_a_job_file():
    found = plan_of_file(json.dumps({"script": "train.py", "env": {"A": "🙂\t"}, "chief": True}, indent="\t").encode())
    assert roles(found)["chief"].env == {"A": "🙂\t"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("wrokers: 4", "2: wrokers: no such key. Did you mean workers?"),
        ("maxRestarts: 4", "2: maxRestarts: no such key. Did you mean max_restarts?"),
        ("roles:\n  ps:\n    cuont: 1", "4: cuont: no such key. Did you mean count?"),
        ("roles:\n  wroker: 2", "3: roles: TensorFlow has no role 'wroker'. Did you mean worker?"),
        ("roles: [ps]", "2: roles: expected a mapping of roles, such as `worker: {count: 4}`."),
        ("roles:\n  ps: 1\n  PS: 2", "4: roles: PS is given twice, in different letter cases. Keep one."),
        ("memory:\n  ps: 1Gi\n  worker: 4x", "4: memory: '4x' is not a size. Write it like 512Mi, 4Gi or 4G."),
        ("workers: 1\nworkers: 2", "3: workers is given twice, on lines 2 and 3. Keep one."),
        ("stock-ps: no\nstock_ps: no", "3: stock_ps: it is also given as stock-ps, on line 2. Keep one."),
        ("workers: 1\nroles: {worker: 2}", "2: workers: roles.worker.count gives another number. Keep one of them."),
        ("module: app", "2: module: there is a script too, on line 1. Keep one of them."),
        ("roles: {ps: {command: []}}", "2: command: it is empty. Name a program to run."),
        ("env: {TF_CONFIG: x}", "2: env: tfrun sets TF_CONFIG for each task itself. Remove it."),
        ("version: 2", "2: version: this tfrun reads version 1. Write that, or upgrade tfrun."),
        ("---\nworkers: 1", "3: a second document starts here. Keep one job a file."),
        ("name: {{ name }}", "2: a key must be plain text. If this is a {{ template }}, fill it in first."),
        ("args: \x07", "2: it holds a control character, which YAML does not allow. Remove it."),
        ("args: &a [*a]", "2: it nests more than 64 levels deep. Flatten it."),
    ],
)
def test_mistake_is_named_with_its_line_and_fix(text, problem):
    assert problems(plan_of_file, f"script: train.py\n{text}\n") == [f"job.yaml:{problem}"]


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("env:\n\tA: 1", 2, "Use spaces in place of tabs."),
        ("args: [a\nworkers: 1", 2, "Check the indentation, brackets and quotes from line 1 on."),
        ("args: a: b", 1, "Check the indentation, and quote a value that holds ': ' or starts with a symbol."),
        ("```yaml\nworkers: 1\n```", 1, "Remove the ``` lines, which belong to Markdown."),
        ("name:\xa0a\nworkers: 1", 2, "Line 1 has a no-break space, as text from a web page may. Use a plain space."),
    ],
)
def test_broken_yaml_is_named_with_its_line_and_fix(text, line, fix):
    [problem] = problems(plan_of_file, text.encode())
    assert problem.startswith(f"job.yaml:{line}:")
    assert problem.endswith(fix)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# nothing\n", "job.yaml: it is empty. A job file needs at least `script: train.py`."),
        ("- a\n", "job.yaml:1: expected `key: value` lines, such as `script: train.py`."),
        ("\nscript: trian.py\n", "job.yaml:2: trian.py: no such script. Did you mean train.py?"),
        ("- " * 3000, "job.yaml: it nests more than 64 levels deep. Flatten it."),
    ],
    ids=["empty", "list", "missing-script", "deep"],
)
def test_file_that_makes_no_job_is_refused(text, problem):
    assert problems(plan_of_file, text) == [problem]


def test_aliases_cannot_stand_for_a_huge_file(monkeypatch):
    monkeypatch.setattr("tfrun.config.yaml_text.MAX_VALUES", 1000)
    levels = [f"x-{level}: &l{level} [{f'*l{level - 1}, ' * 9}]" for level in range(1, 12)]
    [problem] = problems(plan_of_file, "\n".join(["x-0: &l0 a", *levels]))
    assert problem.endswith("with its aliases it holds over 1000 values. Use fewer.")


def test_all_mistakes_are_reported_together():
    write("a.env", "oops")
    found = problems(plan_of_file, "wrokers: 1\ngrace: soon\nenv_file: a.env\n")
    assert [problem.split(": ")[0] for problem in found] == ["job.yaml:1", "job.yaml:2", "a.env:1"]


def test_variable_too_long_for_a_process_is_refused():
    assert problems(plan_of_file, f"script: train.py\nenv: {{BIG: {'x' * 2**17}}}") == [
        "the variable BIG is over 128 KiB, so no process could start with it. Pass it as a file, with --input."
    ]


def test_a_project_file_that_ends_in_yml_is_pointed_out_unless_it_is_named():
    write("train.py", "import os; os.environ['TF_CONFIG']")
    write("tfrun.yml", "script: train.py\nworkers: 3\n")
    hint = "tfrun.yml is not read. For the project's settings, rename it to tfrun.yaml."
    assert hint in problems(plan)
    assert plan(script="train.py").warnings == [hint]
    assert plan(file="tfrun.yml").warnings == []
    write("tfrun.yaml", "script: train.py\n")
    assert plan().warnings == []
