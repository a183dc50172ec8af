"""The Python that a task finds: the user's own, with extra packages, or holding a function of theirs."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import tfrun
from tests.conformance.jobs import DEADLINE_S, write_script
from tests.local.commands import cli

CALLS_RUN = """
    import dataclasses, os
    import tfrun
    from helper import double

    @dataclasses.dataclass
    class Score:
        value: int

    def train(base):
        print("in", os.environ["TFRUN_TASK"])
        return Score(double(base))

    if __name__ == "__main__":
        print("result", tfrun.run(train, args=[21], workers=2) == Score(42))
"""


def build_wheel(folder):
    files = {
        "tiny_extra.py": "def main():\n    print('from the wheel')\n",
        "tiny_extra-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny-extra\nVersion: 1.0\n",
        "tiny_extra-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny_extra-1.0.dist-info/entry_points.txt": "[console_scripts]\ntiny-extra = tiny_extra:main\n",
        "tiny_extra-1.0.dist-info/RECORD": "",
    }
    path = folder / "tiny_extra-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return str(path)


@pytest.mark.parametrize("own_path", [None, "library"])
def test_a_script_finds_its_python_as_it_would_without_tfrun(monkeypatch, own_path):
    Path("library").mkdir()
    Path("library/sitecustomize.py").write_text("import sys; sys.customized = True")
    Path("plain.py").write_text(
        "import json, os, sys\n"
        "print(json.dumps([sys.path, sys.argv, os.environ.get('PYTHONPATH'), os.getcwd(), hasattr(sys, 'customized')]))"
    )
    monkeypatch.setenv("PYTHONPATH", own_path) if own_path else monkeypatch.delenv("PYTHONPATH", raising=False)
    alone = subprocess.check_output(["python", "plain.py"], text=True)

    assert json.loads(alone)[-1] == bool(own_path)
    assert cli("-w", "1", "plain.py").stdout == f"[worker-0] {alone}"


def test_an_exception_is_the_cause_under_the_scripts_own_excepthook_or_a_shell():
    write_script("sys.excepthook = lambda *error: __import__('traceback').print_exception(*error); {}['a']", "own.py")
    write_script("{}['a']")

    for program in (["own.py"], ["--", "sh", "-c", "python job.py; exit $?"]):
        assert "worker-0 raised KeyError" in cli("-w", "1", *program, code=1).stderr


def test_pip_adds_a_package_for_the_tasks_only_and_installs_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    options = ("-w", "1", "--pip", build_wheel(tmp_path))
    first = cli(*options, write_script("import click, tiny_extra; tiny_extra.main()"))
    second = cli(*options, "--", "tiny-extra")

    assert first.stdout == second.stdout == "[worker-0] from the wheel\n"
    assert ("Installing" in first.stderr, "Installing" in second.stderr) == (True, False)
    assert importlib.util.find_spec("tiny_extra") is None


def test_a_package_that_cannot_be_installed_exits_2_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")

    assert "tiny-extra" in cli("--pip", "tiny-extra", write_script(""), code=2).stderr
    assert tfrun.jobs() == []
    assert os.listdir(Path(os.environ["TFRUN_HOME"], "environments")) == []


@pytest.mark.parametrize("how", [["main.py"], ["-c", textwrap.dedent(CALLS_RUN)]], ids=["a script", "no file"])
def test_run_takes_a_function_and_a_class_from_main(how):
    Path("helper.py").write_text("def double(number): return 2 * number")
    Path("main.py").write_text(textwrap.dedent(CALLS_RUN))
    printed = subprocess.check_output([sys.executable, *how], text=True, timeout=DEADLINE_S).splitlines()

    assert sorted(printed) == ["[worker-0] in worker-0", "[worker-1] in worker-1", "result True"]


def test_run_called_while_its_module_is_imported_does_not_start_jobs_for_ever():
    Path("unguarded.py").write_text("import tfrun\ndef train(): pass\ntfrun.run(train, workers=1)")
    result = subprocess.run(
        [sys.executable, "-c", "import unguarded"], capture_output=True, text=True, timeout=DEADLINE_S
    )

    assert "if __name__ == '__main__'" in result.stderr
    assert [job.state for job in tfrun.jobs()] == ["Failed"]


@pytest.mark.parametrize("args", ["ab", {"lr": 0.1}, 0.1])
def test_run_refuses_a_lone_value_as_its_arguments(args):
    with pytest.raises(tfrun.BadInput, match=r"Write args=\[value\]"):
        tfrun.run(print, args=args, workers=1)


def test_run_says_when_the_result_is_an_earlier_jobs(capsys):
    assert [tfrun.run(abs, args=[each], name="same", if_exists="attach", workers=1) for each in (1, 2)] == [1, 1]
    said = capsys.readouterr().err
    assert said.count("Starting same") == said.count("Attaching to same, which already exists") == 1
