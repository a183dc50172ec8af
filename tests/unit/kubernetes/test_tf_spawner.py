"""What `tf-spawner` makes of its flags and files, with no cluster."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest

from tfrun.compat import tf_spawner
from tfrun.compat.spawner_files import read_command
from tfrun.compat.spawner_objects import build
from tfrun.compat.spawner_runs import read_spawn
from tfrun.runtime.agent.launch import expand

POD = """
apiVersion: v1
kind: Pod
metadata:
  name: anything
  labels: {app: anything, team: vision}
spec:
  hostIPC: true
  containers:
    - name: main
      image: replaced
      env: [{name: DROPPED, value: x}]
      command: [python3, /script/training-script.py]
"""


@pytest.fixture(autouse=True)
def _script(_isolated, monkeypatch):
    Path("train.py").write_text("print('hello')\n")
    monkeypatch.setenv("KUBECONFIG", "absent")


def render(*flags):
    options = tf_spawner.parse([*flags, "train.py"])
    spawn, warnings = read_spawn(options, tf_spawner.tag_of(options))
    bundle = build(spawn)
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in (bundle.anchor, *bundle.owned)}, warnings


def variables(made, **known):
    """As the kubelet sets them, after those that are `known` to it."""

    def value(entry):
        if "value" in entry:
            return expand(entry["value"], known)
        return base64.b64decode(made["Secret/script-env"]["data"][entry["valueFrom"]["secretKeyRef"]["key"]]).decode()

    for entry in made["Pod/worker1"]["spec"]["containers"][0]["env"]:
        known[entry["name"]] = value(entry)
    return known


def test_defaults_are_those_of_the_original():
    made, warnings = render()
    assert list(made)[1].startswith("NetworkPolicy/")
    del made[list(made)[1]]
    assert list(made) == ["ConfigMap/script", "Service/worker0", "Service/worker1", "Pod/worker0", "Pod/worker1"]
    assert {each["metadata"]["labels"]["training_attempt"] for each in made.values()} == {"tf-spawner"}
    assert made["ConfigMap/script"]["data"] == {"training-script.py": "print('hello')\n"}
    ports = [{"protocol": "TCP", "port": 1999, "targetPort": 1999}]
    assert made["Service/worker1"]["spec"] == {"selector": {"app": "worker1"}, "ports": ports}
    container = made["Pod/worker1"]["spec"]["containers"][0]
    assert container["image"] == "tensorflow/tensorflow"
    assert container["command"] == ["python", "/script/training-script.py"]
    env = variables(made)
    assert (env["WORKER_NUMBER"], env["TOT_WORKERS"]) == ("1", "2")
    cluster = {"worker": ["worker0:1999", "worker1:1999"]}
    assert json.loads(env["TF_CONFIG"]) == {"cluster": cluster, "task": {"type": "worker", "index": 1}}
    assert not warnings


def test_users_pod_is_filled_in_and_never_hardened():
    Path("pod.yaml").write_text(POD)
    made, warnings = render("-i", "mine:1")
    pod = made["Pod/worker1"]
    assert {"app": "worker1", "team": "vision"}.items() <= pod["metadata"]["labels"].items()
    assert set(pod["spec"]) == {"hostIPC", "containers", "restartPolicy"}
    container = pod["spec"]["containers"][0]
    assert container["image"] == "mine:1" and "securityContext" not in container
    assert "DROPPED" not in variables(made) and "`env`" in warnings[0]


def test_a_pod_in_which_nothing_starts_the_script_is_warned_of():
    Path("pod.yaml").write_text("spec: {containers: [{name: main}]}")
    Path("command").write_text("python /script/training-script.py")
    assert "no `command`" in render()[1][0]
    assert render("-c", "command")[1] == []


def test_service_file_is_honoured():
    Path("service.yaml").write_text("kind: Service\nspec:\n  clusterIP: None\n  ports: [{name: grpc, port: P}]\n")
    spec = render("-p", "7")[0]["Service/worker0"]["spec"]
    assert (spec["clusterIP"], spec["ports"]) == ("None", [{"name": "grpc", "port": 7, "targetPort": 7}])


def test_env_file_is_read_as_the_original_read_it_and_kept_in_a_secret():
    lines = ["# note", "", " A=x=y # z ", "EMPTY=", 'Q="hunter2"', "TOT_WORKERS=9", "P=$(WORKER_NUMBER)-$(NONE)"]
    Path("env").write_text("\r\n".join(lines))
    made, warnings = render("-e", "env")
    expected = {"A": "x=y # z", "EMPTY": "", "Q": '"hunter2"', "TOT_WORKERS": "9", "P": "1-$(NONE)"}
    assert expected.items() <= variables(made).items()
    assert "hunter2" not in json.dumps([made, warnings]) and "value of Q" in warnings[0]


def test_env_file_may_refer_to_what_only_the_pod_has_and_the_rest_stays_secret():
    Path("env").write_text("URL=me:hunter2$$@$(DB_SERVICE_HOST):9\nBOTH=$(URL)/$(WORKER_NUMBER)\nESCAPED=$$(URL)\n")
    made, _ = render("-e", "env")
    expected = {"URL": "me:hunter2$$@10.0.0.1:9", "BOTH": "me:hunter2$$@10.0.0.1:9/1", "ESCAPED": "$(URL)"}
    assert expected.items() <= variables(made, DB_SERVICE_HOST="10.0.0.1").items()
    assert "hunter2" not in json.dumps(made)


def test_command_lines_are_joined_as_the_original_joined_them():
    Path("command").write_text("cd /tmp\n\npython x.py\n")
    command = render("-c", "command")[0]["Pod/worker0"]["spec"]["containers"][0]["command"]
    assert command == ["/bin/bash", "-c", "cd /tmp&& python x.py"]


def test_comments_swallow_nothing_and_a_failure_stops_the_rest():
    Path("command").write_text("#!/bin/bash\necho a # why\necho b \\\n  c\nfalse\necho d\n")
    done = subprocess.run(read_command("command"), capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("a\nb c\n", 1)


def test_lines_that_end_as_in_a_shell_script_all_run():
    Path("command").write_text("echo a;\n# old \\\ntrue &\necho b &&\n  echo c |\n  cat\n")
    done = subprocess.run(read_command("command"), capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("a\nb\nc\n", 0)


@pytest.mark.parametrize(
    ("words", "tag"),
    [
        ("-t mine train.py", "mine"),
        ("-t mine -r train.py", "[0-9a-f]{8}"),
        ("-d", "tf-spawner"),
        ("-d -t mine", "mine"),
        ("-d -t mine train.py", "mine"),
        ("-d mine", "mine"),
        ("-d training_attempt=mine", "mine"),
    ],
)
def test_tag(words, tag):
    assert re.fullmatch(tag, tf_spawner.tag_of(tf_spawner.parse(words.split())))


def test_all_bad_files_are_named_at_once(capsys):
    Path("env").write_text("A=1\nhunter2\n")
    Path("command").write_text("# nothing\n")
    Path("service.yaml").write_text("- a\n")
    Path("mine.yaml").write_text("spec: {}\n")
    assert tf_spawner.run(["-e", "env", "-c", "command", "--pod-file", "mine.yaml", "absent.py"]) == 2
    errors = capsys.readouterr().err
    assert [line.split()[1].rstrip(":") for line in errors.splitlines()] == [
        *("absent.py", "mine.yaml", "service.yaml", "command", "env:2")
    ]
    assert "hunter2" not in errors


@pytest.mark.parametrize(
    ("words", "code", "told"),
    [
        ("--pod-file pod.yaml train.py", 2, "pod.yaml: cannot be read"),
        ("-t a/b train.py", 2, "cannot be a tag"),
        ("-d one -t two", 2, "two runs"),
        ("-w 9000 train.py", 2, "TF_CONFIG"),
        ("train.py", 3, "no kubeconfig"),
    ],
)
def test_failure_exits_non_zero(capsys, words, code, told):
    assert tf_spawner.run(words.split()) == code
    assert told in capsys.readouterr().err


@pytest.mark.parametrize("words", ["", "-w 0 train.py", "-p 70000 train.py"])
def test_bad_flags_exit_2(words):
    with pytest.raises(SystemExit, match="2"):
        tf_spawner.run(words.split())
