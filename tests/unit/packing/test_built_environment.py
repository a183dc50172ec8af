import dataclasses
import os

import pytest

from tests.unit.files import problems, write
from tests.unit.packing.tiny import SITE, VERSION, install, is_reused, make_venv, python, run, unpacked, wheel
from tfrun.packing import environments
from tfrun.packing.environments import Target, check, hdfs, task_environment
from tfrun.packing.environments.local import describe


@pytest.fixture
def target(monkeypatch):
    os.mkdir("wheels")
    write("uv.toml", "no-index = true")
    monkeypatch.setenv("UV_FIND_LINKS", os.path.abspath("wheels"))
    monkeypatch.setenv("UV_CACHE_DIR", os.path.abspath("uv"))
    return make_venv()


def test_holds_the_named_packages_and_follows_nested_files(target):
    install("local")
    wheel("alpha", requires=["beta"]), wheel("beta"), wheel("gamma", "1.0"), wheel("gamma", "2.0")
    write("needs/all.txt", "-r more.txt  # the rest")
    write("needs/more.txt", "gamma==1.0")
    asked = {"pip": ["alpha>=1"], "requirements": ["needs/all.txt"]}
    environment = task_environment("cache", target, **asked)
    assert environment.packages == {"alpha": "1.0", "beta": "1.0", "gamma": "1.0"}
    assert run(unpacked(environment.archive) / "bin/gamma") == "gamma 1.0"
    assert is_reused("cache", target, **asked)
    assert task_environment("other cache", target, **asked).archive.name == environment.archive.name
    write("needs/more.txt", "gamma==2.0")
    assert task_environment("cache", target, **asked).packages["gamma"] == "2.0"


def test_rebuilt_local_wheel_is_installed_again(target):
    task_environment("cache", target, pip=[wheel("alpha", code="VALUE = 1")])
    node = unpacked(task_environment("cache", target, pip=[wheel("alpha", code="VALUE = 22")]).archive)
    assert python(node, "import alpha; print(alpha.VALUE)") == "22"


def test_edited_local_project_is_built_again(target):
    write("own/pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']")
    backend = "import os, shutil\nbuild_wheel = lambda folder, *_, **__: os.path.basename(shutil.copy({!r}, folder))"
    write("own/backend.py", backend.format(wheel("alpha")))
    write("needs.txt", "./own")
    for value in ("1", "22"):
        wheel("alpha", code=f"VALUE = {value}")
        write("own/code/alpha.py", value)
        node = unpacked(task_environment("cache", target, requirements=["needs.txt"]).archive)
        assert python(node, "import alpha; print(alpha.VALUE)") == value


@pytest.mark.parametrize("shipped", [True, False])
def test_from_macos_the_wheels_are_those_of_the_nodes(target, monkeypatch, shipped):
    mac = dataclasses.replace(describe(None), system="darwin", machine="arm64")
    monkeypatch.setattr(environments, "describe", lambda python: mac)
    for tag in ("cp39-cp39-macosx_11_0_arm64", "cp39-cp39-manylinux2014_aarch64", "cp39-cp39-manylinux2014_x86_64"):
        wheel("alpha", code=f"# {tag}", tag=tag)
    write("linux/bin/python3.9", b"\x7fELF" + bytes(14) + b"\xb7\x00")
    write("linux/lib/python3.9/os.py")
    os.chmod(write("broken/python3.9", "#!/bin/sh\nexit 127"), 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("broken"), prepend=os.pathsep)
    nodes = Target(ship_python="linux") if shipped else Target(node_python="/usr/bin/python3.9")
    environment = task_environment("cache", nodes, pip=["alpha"])
    node = unpacked(environment.archive)
    machine = "aarch64" if shipped else "x86_64"
    assert f"manylinux2014_{machine}" in (node / "lib/python3.9/site-packages/alpha/__init__.py").read_text()
    assert (node / "bin/python3.9").exists() == shipped
    assert "no bytecode" in environment.notes[0]


def test_python_for_macos_is_not_shipped():
    write(f"mac/bin/python{VERSION}", b"\xcf\xfa\xed\xfe" + bytes(30))
    write(f"mac/lib/python{VERSION}/os.py")
    assert "not built for Linux" in problems(check, Target(ship_python="mac"))[0]


def test_failed_install_quotes_uv_and_leaves_nothing(target):
    (said,) = problems(task_environment, "cache", target, pip=["absent==3"])
    assert "could not be installed" in said and "absent" in said
    assert not [name for name in os.listdir("cache") if name.endswith((".work", ".gz", ".json"))]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"pip": ["--index-url=https://me:secret@localhost/"]}, "not '--index-url=https://****@localhost/'"),
        ({"pip": ["keras=3"]}, "'keras=3' is neither a requirement"),
        ({"pip": ["./gone.whl"]}, "nor a path that exists"),
        ({"requirements": ["gone.txt"]}, "-r: gone.txt cannot be read"),
        ({"requirements": ["outer.txt"]}, "outer.txt:2: gone.txt cannot be read"),
        ({"requirements": ["loop.txt"]}, "loop.txt:1: loop.txt includes itself"),
        ({"pip": ["keras"], "archive": "a.pex"}, "cannot add to it"),
    ],
)
def test_bad_request_is_refused(asked, said):
    write("outer.txt", "keras\n-c gone.txt")
    write("loop.txt", "-r loop.txt")
    assert said in problems(check, **asked)[0]


def test_tensorflow_io_is_added_for_hdfs_and_loads_with_tensorflow(target):
    install("tensorflow", "2.15.1", "schemes = []")
    wheel("tensorflow_io", "0.37.1", "import tensorflow; tensorflow.schemes.append('hdfs')")
    assert "tensorflow-io==0.37.1" in hdfs.obstacle(task_environment("cache", target).packages)
    environment = task_environment("cache", target, hdfs=True)
    assert (environment.packages["tensorflow"], hdfs.obstacle(environment.packages)) == ("2.15.1", None)
    node = unpacked(environment.archive)
    assert python(node, "import sys; print('tensorflow' in sys.modules)") == "False"
    assert python(node, "import tensorflow; print(tensorflow.schemes)") == "['hdfs']"
    assert python(node, "import tensorflow_io, tensorflow; print(tensorflow.schemes)") == "['hdfs']"
    assert not os.path.exists(f"venv/{SITE}/tensorflow_io")


@pytest.mark.parametrize(
    ("packages", "said"),
    [
        ({"tensorflow-cpu": "2.22.0"}, "TensorFlow 2.22.0 cannot read hdfs://"),
        ({"tensorflow": "2.18.0", "tensorflow-io": "0.37.1"}, "--input"),
        ({"tensorflow": "2.11.1", "tensorflow-io": "0.37.1"}, "==0.31.0, and the environment has 0.37.1"),
    ],
)
def test_environment_that_cannot_read_hdfs_says_why(packages, said):
    assert said in hdfs.obstacle(packages)
    assert hdfs.missing_plugin(packages) is None


def test_environment_without_tensorflow_gets_no_advice_about_it():
    assert hdfs.obstacle({}) is None
    assert hdfs.missing_plugin({}) is None
