import glob
import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.unit.files import problems, write
from tests.unit.packing.tiny import (
    BASE_PYTHON,
    SITE,
    VERSION,
    install,
    is_reused,
    make_venv,
    package_files,
    python,
    run,
    unpacked,
    wheel,
)
from tfrun.packing.environments import Target, task_environment

NODES = Target(node_python=BASE_PYTHON)
FILE, LINK, HARD_LINK, PIPE = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE


def refusal(archive):
    return problems(task_environment, "cache", NODES, archive=archive)[0]


def make_pex(*wheels):
    with zipfile.ZipFile(write("app.pex", "#!/usr/bin/env python3\n"), "a") as pex:
        names = ["alpha-1.0-py3-none-any.whl", *map(os.path.basename, wheels)]
        pex.writestr("PEX-INFO", json.dumps({"distributions": dict.fromkeys(names, "")}))
        pex.writestr("mine.py", "VALUE = 5")
        pex.writestr(f".deps/{names[0]}/.prefix/bin/alpha", "#!python\nimport alpha\nalpha.main()")
        for name, content in package_files("alpha", "1.0").items():
            pex.writestr(f".deps/{names[0]}/{name}", content)
        for path in wheels:
            pex.write(path, f".deps/{os.path.basename(path)}")
    return "app.pex"


def test_conda_environment_brings_its_python_and_other_files_packed_or_not():
    # A prefix of conda's shape, with just enough of a standard library.
    prefix, stdlib = Path("conda").absolute(), os.path.dirname(os.__file__)
    listing = """
import __future__, hashlib, importlib.util, json, site, struct, sys
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""))
"""
    for path in [*run(BASE_PYTHON, "-S", "-c", listing).splitlines(), *glob.glob(f"{stdlib}/encodings/[_au]*.py")]:
        if path.startswith(stdlib):
            write(prefix / f"lib/python{VERSION}" / os.path.relpath(path, stdlib), Path(path).read_bytes())
    os.chmod(write(prefix / f"bin/python{VERSION}", Path(BASE_PYTHON).read_bytes()), 0o755)
    (prefix / "bin/python").symlink_to(f"python{VERSION}")
    (prefix / "lib/libtool.so").symlink_to("libtool.so.1")
    for name in ("conda-meta/history", "lib/libtool.so.1", "pkgs/cached"):
        write(prefix / name)
    install("alpha", prefix=prefix)
    current = task_environment("cache", Target(str(prefix / "bin/python")))
    ready = task_environment("cache", archive=shutil.make_archive("conda", "tar", prefix))
    assert ready.archive.name == current.archive.name
    shutil.rmtree(prefix)
    node = unpacked(ready.archive)
    assert run(node / "bin/alpha") == "alpha 1.0"
    assert os.readlink(node / "lib/libtool.so") == "libtool.so.1"
    assert not (node / "pkgs").exists()


@pytest.mark.parametrize(
    ("kind", "root", "base"), [("gztar", "venv", "."), ("xztar", ".", "venv"), ("zip", "venv", ".")]
)
def test_venv_archive_runs(kind, root, base):
    make_venv()
    install("alpha")
    os.link(f"venv/{SITE}/alpha/__init__.py", f"venv/{SITE}/twin.py")
    archive = shutil.make_archive("../env", kind, root, base)
    node = unpacked(task_environment("cache", NODES, archive=archive).archive)
    assert run(node / "bin/alpha") == python(node, "import twin; twin.main()") == "alpha 1.0"
    assert is_reused("cache", NODES, archive=archive)


def test_pex_becomes_plain_packages_for_the_nodes_platform():
    mac = wheel("beta", code="SYSTEM = 'mac'", tag="cp38-abi3-macosx_11_0_arm64")
    linux = wheel("beta", code="SYSTEM = 'linux'", tag=f"cp38-abi3-manylinux2014_{os.uname().machine}")
    node = unpacked(task_environment("cache", NODES, archive=make_pex(mac, linux)).archive)
    assert python(node, "import beta, mine; print(beta.SYSTEM, mine.VALUE)") == "linux 5"
    assert run(node / "bin/alpha") == "alpha 1.0"
    assert f"macosx_11_0_arm64.whl, which is not for Python {VERSION} on Linux" in refusal(make_pex(mac))


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([(FILE, "../../../escaped", "")], "leads outside"),
        ([(FILE, "{here}/escaped", "")], "leads outside"),
        ([(LINK, "out", "{here}")], "leads outside"),
        ([(LINK, "out", "{here}"), (FILE, "out/escaped", "")], "cannot be unpacked"),
        ([(LINK, "out", "{here}"), (LINK, "out/escaped", "x")], "leads outside"),
        ([(LINK, "up", "same/.."), (LINK, "same", ".")], "leads outside"),
        ([(HARD_LINK, "copy", "{here}/env.tar")], "leads outside"),
        ([(PIPE, "pipe", "")], "a device or pipe"),
        ([(FILE, "readme", "")], "is no Python environment"),
        ([(FILE, "PEX-INFO", "")], "PEX-INFO of env.tar cannot be used"),
        ([(FILE, "lib/python3.8/site-packages/a.py", "")], "is for Python 3.8"),
        ([(FILE, f"{SITE}/a.cpython-311-darwin.so", "")], "was not made on Linux"),
    ],
)
def test_bad_archive_is_refused_and_writes_nothing_outside(members, said):
    with tarfile.open("env.tar", "w") as tar:
        for kind, name, link in members:
            member = tarfile.TarInfo(name.format(here=os.getcwd()))
            member.type, member.linkname = kind, link.format(here=os.getcwd())
            tar.addfile(member, io.BytesIO())
    assert said in refusal("env.tar")
    assert sorted(os.listdir()) == ["cache", "env.tar"]


def test_zip_cannot_write_outside():
    with zipfile.ZipFile("env.zip", "w") as archive:
        archive.writestr("../../../escaped", "")
    assert "leads outside" in refusal("env.zip")
    assert not os.path.exists("escaped")


@pytest.mark.parametrize(("kind", "kept"), [("gztar", 0), ("gztar", 3000), ("gztar", -4), ("tar", 1536), ("zip", -30)])
def test_archive_that_was_cut_short_is_refused(kind, kept):
    write(f"venv/{SITE}/data", os.urandom(9000))
    archive = Path(shutil.make_archive("env", kind, "venv"))
    archive.write_bytes(archive.read_bytes()[:kept])
    assert "ack it again" in refusal(str(archive))
