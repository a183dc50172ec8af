"""Which files go to a cluster: all that the job needs, and no secret that was not asked for."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.unit.config.plans import plan
from tfrun.backends.kubernetes.plain.bundle import SecretData
from tfrun.backends.kubernetes.plain.code import add_code
from tfrun.backends.kubernetes.pod.layout import CODE_DIR
from tfrun.backends.kubernetes.supervised import shipping
from tfrun.core.errors import BadInput
from tfrun.packing import pip_paths
from tfrun.packing.project import mark_as_sent
from tfrun.runtime.files import unpack

KEY = "-----BEGIN " + "PRIVATE KEY-----"


def make(*empty):
    write(dict.fromkeys(empty, ""))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def shipment(**flags):
    return shipping.prepare(plan(script="t.py", backend="k8s", **flags))


def content(sent):
    sent.code.file.seek(0)
    with tarfile.open(fileobj=sent.code.file) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def with_agents(**flags):
    sent = shipment(**flags)
    assert sent.names == sorted(content(sent))
    return sent.names, " ".join(sent.warnings)


def plain(**flags):
    code = add_code(plan(script="t.py", backend="k8s", no_agent=True, **flags), SecretData("job"))
    return [item["path"] for item in code.items], code.warning


either_way = pytest.mark.parametrize("sent", [with_agents, plain])


@either_way
def test_what_git_tracks_or_the_script_imports_is_sent_though_git_ignores_it(sent):
    write({"t.py": "import os, data.loader\nif True:\n    from lib import (\n  # why\n  a as b,\n)\nimport mine"})
    write({"data/loader.py": "from . import helper", ".gitignore": "data/\nlib/\n*.csv\nmine.py\n.*ignore\n"})
    make("data/helper.py", "data/unused.py", "data/big.bin", "lib/__init__.py", "lib/plugins/__init__.py", "lib/x.bin")
    make("labels.csv", "other.csv", "private/own.csv", "excluded.csv", "mine.py", "deleted.csv")
    write({".tfrunignore": "private/\nmine.py"})
    subprocess.run("git init -q . && git add -f labels.csv private excluded.csv deleted.csv", shell=True, check=True)
    os.unlink("deleted.csv")

    wanted = ["data/helper.py", "data/loader.py", "labels.csv", "lib/__init__.py", "lib/plugins/__init__.py", "t.py"]
    assert sent(exclude=["excluded.csv"]) == (wanted, "")


@either_way
def test_secrets_stay_behind_and_are_named_unless_they_are_included(sent):
    secrets = [".aws/credentials", ".env", ".ssh/id_rsa", "conf/.env.prod", "sa-key.json", "kaggle.json"]
    harmless = [".env.example", "answer_key.json", "ca.pem", "id_rsa.pub", "secrets.py", "t.py"]
    make(*secrets, *harmless)
    write({"vars": "A=1", "tls.pem": KEY, "project-1f2e.json": json.dumps({"private_key": KEY})})
    os.symlink(".ssh/id_rsa", "deploy")

    names, warning = sent(env_file="vars")
    assert names == harmless
    assert [name for name in [*secrets, "vars", "tls.pem", "project-1f2e.json", "deploy"] if name not in warning] == []
    names, warning = sent(env_file="vars", include=[".aws", "vars", ".env"])
    assert set(names) - set(harmless) == {".aws/credentials", "vars", ".env"} and "vars" not in warning


def test_a_roles_env_file_is_not_given_to_every_role():
    write({"t.py": "", "ps.vars": "A=1", "job.yaml": "roles: {ps: {count: 1, env_file: ps.vars}}"})
    assert with_agents(file="job.yaml")[0] == ["job.yaml", "t.py"]


@either_way
@pytest.mark.parametrize("home", [".", "me"])
def test_the_home_folder_is_refused_as_a_project(sent, home, monkeypatch):
    make("t.py", "me/notes")
    monkeypatch.setenv("HOME", os.path.abspath(home))
    with pytest.raises(BadInput, match=r"your home folder.*--project"):
        sent()


def test_what_pip_will_read_is_sent_though_it_is_ignored():
    wheels = ["dist/a.whl", "dist/b.whl", "wheels/c.whl"]
    make("t.py", *wheels, "dist/old.whl", "vendor/lib/setup.py", "vendor/lib/build/x", "vendor/lib/.env")
    nested = "-c pins.txt\r\n./dist/b.whl[gpu] ; python_version > '3'  # ours\r\n-e vendor/lib\r\n"
    write({"req.txt": "keras>=3\n-r more/base.txt\n-f wheels", "more/base.txt": nested.encode("utf-8-sig")})
    write({"more/pins.txt": "-r ../req.txt", ".gitignore": "*\n"})

    sent = shipment(requirements=["req.txt"], pip=["dist/a.whl", "numpy"])
    assert set(sent.names) == {"t.py", "req.txt", "more/base.txt", "more/pins.txt", "vendor/lib/setup.py", *wheels}
    assert sent.workspace["pip_arguments"] == ["-r", "req.txt", "dist/a.whl", "numpy"]


def test_paths_that_would_not_hold_in_a_pod_are_rewritten(tmp_path):
    make("t.py", "dist/a b.whl", "../outside/b.whl", tmp_path / "c.whl")
    write({"req.txt": f"-r ../outside/base.txt\na @ {Path('dist/a b.whl').absolute().as_uri()}\n-f {tmp_path}"})
    write({"../outside/base.txt": "../outside/b.whl --hash=sha256:00"})

    sent = shipment(requirements=["req.txt"], pip=[f"{tmp_path}/c.whl[gpu]"])
    files = {f"{CODE_DIR}/{name}": data.decode() for name, data in content(sent).items()}
    nested, wheel, links = files[f"{CODE_DIR}/{sent.workspace['pip_arguments'][1]}"].splitlines()
    assert (wheel, links) == (f"a @ file://{CODE_DIR}/dist/a%20b.whl", f"-f {tmp_path}")
    outside, option = files[nested.removeprefix("-r ")].split()
    assert outside in files and outside.endswith("/b.whl") and option == "--hash=sha256:00"
    assert sent.workspace["pip_arguments"][2].removesuffix("[gpu]") in files


@pytest.mark.parametrize(
    "line", ["keras", "# ./keras", "keras==3 --hash=x", "-i https://x/keras", "k @ https://x/a.whl"]
)
def test_a_package_name_is_not_taken_for_a_folder_of_that_name(line):
    make("keras/x")
    assert pip_paths.reference_in(line, os.getcwd(), os.getcwd()) is None


@pytest.mark.parametrize(
    ("flags", "named"),
    [({"input": ["images=dist"]}, "--input images"), ({"pip": ["dist/a.whl"]}, "--pip and -r")],
)
def test_a_size_that_exclude_cannot_mend_is_put_down_to_its_option(flags, named):
    write({"t.py": "", "dist/a.whl": "x" * 3000, ".gitignore": "dist"})
    with pytest.raises(BadInput) as refusal:
        shipment(max_project_size="1Ki", **flags)
    assert f"largest: {named} 2.9 KiB" in str(refusal.value) and "--exclude" not in str(refusal.value)


def test_code_restored_for_a_rerun_is_sent_as_it_was_though_git_is_not_there(monkeypatch, tmp_path):
    write({"t.py": "", "labels.csv": "", ".gitignore": "*.csv", "../data/x": ""})
    subprocess.run("git init -q . && git add -f labels.csv", shell=True, check=True)
    first = shipment(input=["data=../data"])
    first.code.file.seek(0)
    unpack(first.code.file, str(tmp_path))
    mark_as_sent(str(tmp_path))
    monkeypatch.chdir(tmp_path)

    assert shipment().names == [".gitignore", "labels.csv", "t.py"]


def test_a_requirements_file_in_utf_16_is_refused_by_name():
    make("t.py")
    write({"req.txt": "keras\n".encode("utf-16")})

    with pytest.raises(BadInput, match=r"req\.txt is not UTF-8 text\. .* Save the file as UTF-8"):
        shipment(requirements=["req.txt"])


def test_a_path_in_the_arguments_that_is_not_sent_is_warned_of():
    make("t.py", "data/a.tfrecord", "sets/b", "runs/old", "conf.yaml")
    write({".gitignore": "data/\nsets/\nruns/\n"})
    args = ["./data/a.tfrecord", "--val=sets", "--out", "runs", "conf.yaml", ".", "absent", os.path.abspath("sets")]

    assert with_agents(args=args)[1].startswith("./data/a.tfrecord and sets are named in the arguments, and not sent")
    assert with_agents(args=args, include=["data", "sets"])[1] == ""


def test_credentials_as_services_hand_them_out_stay_behind():
    make("t.py", "tokenizer.json", "token.json", "alice_accessKeys.csv", ".dvc/config.local", "rclone.conf")
    assert with_agents()[0] == ["t.py", "tokenizer.json"]
