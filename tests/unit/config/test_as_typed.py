"""Habits from shells, batch scripts and manifests give what the user meant, or a message that names the line."""

import pytest

from tests.unit.cli.command import tfrun
from tests.unit.config.plans import plan_of_file
from tests.unit.files import problems, write
from tfrun.config.plan import read_options
from tfrun.config.pod_file import read_pod_file
from tfrun.config.search_space import draw


@pytest.mark.parametrize(
    "args",
    [
        "|\n  --a 1 \\\n  --b '&& # x'",
        ">\n  --a 1 \\\n  --b '&& # x'",
        "|\n  # It's the first.\n  --a 1  # why\n  --b '&& # x'",
        '|\n  --a\n  1\n  --b "&& # x"',
    ],
)
def test_arguments_on_several_lines_are_read_as_a_shell_would(args):
    assert plan_of_file(f"script: train.py\nargs: {args}\n").spec.roles[0].program.args == ("--a", "1", "--b", "&& # x")


@pytest.mark.parametrize("lines", ["echo a \\\n    b -c", "echo a b\n    -c", "echo a\\\n   b -c", "echo\n    a b -c"])
def test_one_command_may_take_several_lines(lines):
    assert plan_of_file(f"command: |\n  {lines}\n").spec.roles[0].program.args == ("a", "b", "-c")


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("args: -v && echo done", "no shell reads this, so && would be an argument"),
        ("args: >\n  --a 1  # why\n  --b 2\n\n  --c 3", "a comment here would become arguments"),
        ("args: -v > log 2>&1", "so > would be an argument"),
        ("command: |\n  pip install x\n  python train.py", "these lines look like several commands"),
        ("exclude: |\n  private/\n  logs/", "Start each with `- `"),
        ("exclude:\n  private/\n  logs/", "Start each with `- `"),
        ("env:\n  A=1\n  B=2", "Start each with `- `"),
        ("env: [{name: A, value: x}]", "Write `NAME: value` lines"),
        ("setup:\n  module load a\n  module load b", "Put `|` after the colon"),
        ("store: S3://b/x", "Start it with s3://"),
        ("store: hdfs:/runs", "Start it with hdfs://"),
        ("store: /scratch/$USER/runs", "$USER is not filled in"),
        ("hosts: gpu[01-04]", "no ranges or groups"),
        ("hosts: gpu1,4", "'4' is not a host"),
    ],
)
def test_what_would_be_misread_is_refused(setting, said):
    problem = problems(plan_of_file, f"{setting}\nscript: train.py\n")[0]
    assert problem.startswith("job.yaml:") and said in problem


def test_what_only_looks_like_those_is_taken():
    found = plan_of_file(
        "script: train.py\nenv: {name: a, value: b}\nsetup: |\n  a\n  b\nexclude:\n  my data\n"
    ).options
    assert (found.setup, found.exclude) == ("a\nb\n", ["my data"])
    assert read_options([("hosts", "ssh://[::1]:22,a@[fe80::1%eth0]")], as_flags=True)["hosts"][0] == "ssh://[::1]:22"


@pytest.mark.parametrize("typed", ['--constraint="a100|h100"', "--constraint='a100|h100'"])
def test_quotes_copied_from_a_batch_script_are_not_part_of_the_value(typed):
    assert read_options([("sbatch", typed)], as_flags=True)["sbatch"] == [["--constraint=a100|h100"]]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("[64,64], [128,128]", ["[64,64]", "[128,128]"]),
        ("\"64,64\",'(1,'", ["64,64", "(1,"]),
        ("'',[\"a]\",'b']", ["", "[\"a]\",'b']"]),
        ("it's,{a:(1,2)}", ["it's", "{a:(1,2)}"]),
    ],
)
def test_a_grids_value_may_hold_commas_in_brackets_or_quotes(typed, values):
    assert [each["k"] for each in draw([f"k={typed}"], [], None, "")] == values


@pytest.mark.parametrize(("typed", "said"), [("[0.1,0.01]", "leave out the brackets"), ("[1,2", "lacks a closing ]")])
def test_a_grid_in_brackets_is_refused(typed, said):
    assert said in problems(draw, [f"k={typed}"], [], None, "")[0]


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ("containers: [{resources: {limits: [{cpu: 1}]}}]", "limits"),
        ("containers: [{resources: 1}]", "resources"),
        ("containers: [{env: [{A: 1}]}]", "env"),
        ("containers: [{ports: [abc]}]", "ports"),
        ("tolerations: {key: a}", "tolerations"),
        ("volumes: [{name: a, persistentVolumeClaim: abc}]", "persistentVolumeClaim"),
    ],
)
def test_a_pod_file_with_a_dash_too_many_or_too_few_names_the_key(spec, key):
    assert problems(read_pod_file, write("pod.yaml", f"spec:\n  {spec}\n"))[0].startswith(
        f"pod.yaml:2: {key}: expected"
    )


def test_check_reads_the_pod_file_of_a_job():
    write("train.py")
    done = tfrun("check", write("job.yaml", "script: train.py\nbackend: k8s\npod_file: absent.yaml\n"))
    assert (done.returncode, "absent.yaml: cannot be read" in done.stderr) == (2, True)


def test_a_pod_files_sidecar_that_takes_the_gpus_is_warned_of():
    write("pod.yaml", "spec: {containers: [{name: trainer, image: a, resources: {limits: {nvidia.com/gpu: 1}}}]}")
    said = tfrun("--dry-run", "-b", "k8s", "--pod-file", "pod.yaml", write("train.py")).stderr
    assert "the container trainer is a sidecar, so its GPUs are not the task's" in said


def test_a_password_that_yaml_takes_for_an_alias_is_not_shown():
    (problem,) = problems(plan_of_file, "script: train.py\nenv:\n  TOKEN: *hunter2\n")
    assert "job.yaml:3" in problem and "quote a value" in problem and "hunter2" not in problem


def test_options_that_hold_several_values_may_wrap():
    text = "script: train.py\nhosts: a,\n  b\nsbatch: --nodes=2\n  --exclusive\nsetup: a &&\n  b\n"
    found = [plan_of_file(text).settings[name] for name in ("hosts", "sbatch", "setup")]
    assert found == [["a", "b"], [["--nodes=2"], ["--exclusive"]], "a && b"]


def test_a_pod_files_free_keys_may_have_any_name():
    path = write("pod.yaml", "spec: {volumes: [{name: a, csi: {volumeAttributes: {ports: '1'}}}]}")
    assert read_pod_file(path)["spec"]["volumes"][0]["csi"] == {"volumeAttributes": {"ports": "1"}}
