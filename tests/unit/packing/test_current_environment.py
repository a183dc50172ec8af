import compileall
import dataclasses
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.unit.files import problems, write
from tests.unit.packing.tiny import SITE, VERSION, install, is_reused, make_venv, python, run, unpacked, watch_packing
from tfrun.packing import environments
from tfrun.packing.environments import (
    PY4J_JAR,
    PYTHON,
    Target,
    agent_environment,
    cache,
    check,
    tarball,
    task_environment,
)
from tfrun.packing.environments.installed import merge, versions
from tfrun.packing.environments.local import describe


@pytest.fixture
def target():
    target = make_venv()
    install("alpha")
    return target


def test_shipped_python_needs_nothing_of_this_machine_but_libc(target):
    environment = task_environment("cache", Target(target.python))
    shutil.rmtree("venv")
    node = unpacked(environment.archive)
    before = sorted(node.rglob("*"))
    used = python(
        node,
        """
        import alpha, bz2, ctypes, lzma, sqlite3, ssl, sys, zlib
        print(*filter(None, sys.path), sep="\\n")
        print(*(line[line.index("/"):] for line in open("/proc/self/maps") if ".so" in line), sep="")
        """,
        PYTHONHOME="/nowhere",
    )
    foreign = {os.path.basename(path) for path in used.splitlines() if not path.startswith(str(node))}
    assert [name for name in foreign if not name.startswith(("ld-", "libc.", "libm.", "libpthread", "libdl"))] == []
    assert run(node / "bin/alpha") == "alpha 1.0"
    child = """
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "import alpha, ssl; alpha.main()"])
        print(os.environ["LD_LIBRARY_PATH"])
    """
    assert python(node, child, LD_LIBRARY_PATH="/mine") == "alpha 1.0\n/mine"
    assert sorted(node.rglob("*")) == before
    assert environment.packages == {"alpha": "1.0"}
    assert python(node, "import sys; print(*sys.version_info[:2], sep='.')") == VERSION


def test_agent_environment_has_py4j_and_its_jar_and_no_other_package(target):
    environment = agent_environment("cache", target)
    node = unpacked(environment.archive)
    assert python(node, "import py4j.java_gateway as gateway; print(gateway.__file__)").startswith(str(node))
    assert (node / PY4J_JAR).read_bytes().startswith(b"PK")
    assert not (node / SITE / "alpha").exists()


def test_name_follows_content_alone(target):
    with watch_packing() as packing:
        first = task_environment("cache", target)
        again = task_environment("cache", target)
    assert (packing.call_count, again.archive) == (1, first.archive)
    compileall.compile_dir("venv/lib", quiet=1)
    assert is_reused("cache", target)
    twin = make_venv("elsewhere")
    install("alpha", prefix="elsewhere")
    assert task_environment("other cache", twin).archive.name == first.archive.name
    install("alpha", code="CHANGED = True")
    assert task_environment("cache", target).archive.name != first.archive.name


def test_bytecode_is_used_and_never_stale(target):
    install("beta", code="VALUE = 'old'")
    compileall.compile_dir("venv/lib", quiet=1)
    install("beta", code="VALUE = 'newer'")
    write(f"venv/{SITE}/broken.py", "print 'two'")
    node = unpacked(task_environment("cache", target).archive)
    for name in ("alpha", "beta"):
        (node / SITE / name / "__init__.py").write_text("raise SystemExit('the source was read')")
    said = python(node, "import alpha, beta; print(beta.VALUE, alpha.main.__code__.co_filename)")
    assert said == f"newer {node}/{SITE}/alpha/__init__.py"


def test_editable_installs_travel_apart_and_without_their_projects_data(target):
    write("flat/gamma/__init__.py", "VALUE = 1")
    for name in ("flat/gamma/table.csv", "flat/gamma/.env", "flat/data/big.bin", "flat/space/inner/__init__.py"):
        write(name)
    write("mapped/code/__init__.py", "VALUE = 7")
    write(f"venv/{SITE}/gamma.pth", os.path.abspath("flat"))
    write(f"venv/{SITE}/__editable___delta_finder.py", f"MAPPING = {{'delta': {os.path.abspath('mapped/code')!r}}}")
    write(f"venv/{SITE}/__editable__.delta.pth", "import __editable___delta_finder")
    write(f"venv/{SITE}/native-editable.pth", "import os")
    first = task_environment("cache", target)
    write("flat/gamma/__init__.py", "VALUE = 22")
    with watch_packing() as packing:
        second = task_environment("cache", target)
    assert (second.archive, packing.call_count) == (first.archive, 1)
    node, code = unpacked(second.archive), unpacked(second.editable)
    script = "import gamma, delta, space.inner, sys; print(gamma.VALUE, delta.VALUE, 'flat' in str(sys.path))"
    assert python(node, script, PYTHONPATH=str(code)) == "22 7 False"
    assert [path.name for path in code.rglob("*") if path.is_file() and ".py" not in path.name] == ["table.csv"]
    assert "native-editable.pth is not shipped" in second.notes[0]


def test_file_saved_during_the_pack_is_an_error_only_outside_editable_installs(target, monkeypatch):
    write(f"venv/{SITE}/gamma.pth", os.path.dirname(write("flat/gamma.py", "VALUE = 1")))
    saves, write_archive = ["flat/gamma.py", None, f"venv/{SITE}/alpha/__init__.py"], tarball.write

    def save_then_write(*arguments):
        if saves and (path := saves.pop(0)):
            write(path, "VALUE = 22")
        return write_archive(*arguments)

    monkeypatch.setattr(tarball, "write", save_then_write)
    assert "alpha/__init__.py changed while" in problems(task_environment, "cache", target)[0]
    assert (unpacked(task_environment("cache", target).editable) / "gamma.py").read_text() == "VALUE = 22"


def test_earlier_site_hides_a_later_one_but_namespaces_add_up():
    for name in ("a/one/__init__.py", "a/One-2.dist-info/METADATA", "a/space/x.py"):
        write(name)
    for name in ("b/one/__init__.py", "b/one/gone.py", "b/one-1.egg-info", "b/space/y.py"):
        write(name)
    site = merge(["a", "b"])
    assert sorted(site) == ["One-2.dist-info/METADATA", "one/__init__.py", "space/x.py", "space/y.py"]
    assert versions(site) == {"one": "2"}


def test_links_are_followed_unless_they_dangle_or_loop(target):
    os.symlink(write("outside.py", "VALUE = 3"), f"venv/{SITE}/linked.py")
    os.symlink("/nowhere", f"venv/{SITE}/dangling")
    os.symlink("..", f"venv/{SITE}/alpha/loop")
    node = unpacked(task_environment("cache", target).archive)
    assert python(node, "import linked; print(linked.VALUE)") == "3"
    assert [path.name for path in node.rglob("*") if path.is_symlink()] == ["python3"]


def test_node_without_the_named_python_says_so(target):
    node = unpacked(task_environment("cache", dataclasses.replace(target, node_python="/no such/$(python)")).archive)
    result = subprocess.run([node / PYTHON, "-V"], capture_output=True, text=True)
    assert result.returncode == 127
    assert f"needs Python {VERSION}, and /no such/$(python) on this node is missing" in result.stderr


def test_progress_shows_on_a_terminal_only(target, monkeypatch, capsys):
    write(f"venv/{SITE}/alpha/weights", bytes(3 * 2**20))
    task_environment("cache", target)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    task_environment("other cache", target)
    assert "Packing the environment" in capsys.readouterr().err


def test_callers_at_once_pack_once(target):
    with watch_packing() as packing, ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: task_environment("cache", target), range(3)))
    assert (packing.call_count, results) == (1, [results[0]] * 3)


@pytest.mark.parametrize("damaged", ["*.json", "*.tar.gz"])
def test_damaged_cache_is_packed_again(target, damaged):
    task_environment("cache", target)
    next(Path("cache").glob(damaged)).write_text("[")
    assert run(unpacked(task_environment("cache", target).archive) / "bin/alpha") == "alpha 1.0"


def test_packing_prunes_the_old_and_the_excess_but_not_what_is_in_use(target, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250_000)
    hours = {"a" * 32 + ".tar.gz": 1, "b" * 32 + ".tar.gz": 24, "c" * 32 + ".tar.gz": 48, "notes.txt": 9999}
    for name, age in hours.items():
        os.utime(write(f"cache/{name}", bytes(100_000)), (0, time.time() - age * 3600))
    left = os.path.dirname(write(f"cache/{'d' * 32}.x1.work/partial"))
    for path in (left, write("cache/bytecode/old")):
        os.utime(path, (0, 0))
    task_environment("cache", target)
    assert [os.path.exists(f"cache/{name}") for name in hours] == [True, True, False, True]
    assert not os.path.exists(left) and not os.path.exists("cache/bytecode/old")
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    cache.prune("cache")
    assert [os.path.exists(f"cache/{name}") for name in hours] == [True, False, False, True]


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (Target("/nowhere/python"), "/nowhere/python cannot be run (No such file"),
        (Target("true"), "true is not a working Python 3"),
        (Target(ship_python="a", node_python="/b"), "Give one"),
        (Target(ship_python="."), ". holds no whole Python"),
        (Target(ship_python="gone.tgz"), "gone.tgz does not exist"),
        (Target(node_python="python3"), "takes a full path"),
        (Target(node_python="/usr/bin/python2.7"), "must be 3.8 or later"),
        (Target(node_python="/usr/bin/python3", machine="vax"), "not 'vax'"),
    ],
)
def test_bad_target_is_refused(wrong, said):
    assert said in problems(check, wrong)[0]


def test_packages_are_not_put_under_another_version(target):
    wrong = dataclasses.replace(target, node_python="/usr/bin/python3.8")
    assert f"is for Python {VERSION}, and the nodes would run 3.8" in problems(task_environment, "cache", wrong)[0]


def test_cache_that_cannot_be_made_is_named(target):
    assert f"could not be packed into {write('cache')}" in problems(task_environment, "cache", target)[0]


def test_macos_needs_a_linux_python_and_named_packages(monkeypatch):
    mac = dataclasses.replace(describe(None), system="darwin", machine="arm64")
    monkeypatch.setattr(environments, "describe", lambda python: mac)
    nodes = Target(node_python="/usr/bin/python3.9")
    assert "--ship-python" in problems(check, pip=["alpha"])[0]
    assert "--ship-python" in problems(agent_environment, "cache")[0]
    assert "--pip or -r" in problems(check, nodes)[0]
    assert check(nodes, pip=["alpha"]) == "the packages of --pip, on the nodes' /usr/bin/python3.9 (Python 3.9)"
