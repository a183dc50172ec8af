"""`--image` through a real Apptainer, without root."""

import hashlib
import io
import json
import re
import sys
import tarfile
from pathlib import Path

import pytest

import tfrun
from tests.clusters.hosts_cluster import layout
from tests.clusters.hosts_harness import shell
from tests.conformance.jobs import ends, texts
from tests.unit.packing.tiny import wheel

_SPARE = re.compile(r"/(test|site-packages|idlelib|tkinter|lib2to3|config-3[^/]*|__pycache__)(/|$)")


def write_image(path):
    """As `docker save` would: a shell, Python 3.8 and their libraries."""
    python = Path(json.loads(layout.INSTALLED.read_text())["python38"]).resolve()
    stdlib = python.parents[1] / "lib/python3.8"
    programs = ["/bin/sh", "/bin/uname", python]
    listed = shell("sh", "-c", 'ldd "$@"; true', "sh", *programs, *stdlib.glob("lib-dynload/*.so"))
    # The C library loads this itself, when a thread ends.
    listed += "".join(f" {each} (0x" for each in Path("/usr/lib").glob("*/libgcc_s.so.1"))
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for library in set(re.findall(r"(/\S+) \(0x", listed)):
            tar.add(library, library if "ld-linux" in library else f"usr/lib/{Path(library).name}")
        for program, name in zip(programs, ("bin/sh", "bin/uname", "usr/bin/python3"), strict=True):
            tar.add(program, name)
        tar.add(stdlib, "usr/lib/python3.8", filter=lambda member: None if _SPARE.search(member.name) else member)
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]}
    config = {"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/usr/bin:/bin"]}, "rootfs": layers}
    manifest = [{"Config": "config.json", "RepoTags": ["tiny:1"], "Layers": ["layer.tar"]}]
    members = {"layer.tar": layer.getvalue(), "config.json": json.dumps(config).encode()}
    with tarfile.open(path, "w") as tar:
        for name, content in {**members, "manifest.json": json.dumps(manifest).encode()}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


@pytest.mark.thorough
def test_an_image_is_pulled_on_the_login_node_and_gets_its_packages_there(jobs, backend, tmp_path):
    write_image(tmp_path / "image.tar")
    apptainer = Path(json.loads(layout.INSTALLED.read_text())["apptainer"])
    # To mount an image it would need /dev/fuse, which a container seldom opens to its users.
    setup = f"export PATH={apptainer.parent}:$PATH APPTAINER_UNSQUASH=1"
    options = {"setup": setup, "sbatch": "--nodes=2", "store": tmp_path / "store"}
    source = f"""
        import tiny
        print(sys.version_info[:2], os.path.exists({sys.executable!r}), tiny.NAME)
        meet()
        (OUTPUTS / TASK).write_text("saved")
    """
    package = wheel("tiny", code="NAME = 'from a wheel'")
    job = jobs.start(source, image=f"docker-archive://{tmp_path}/image.tar", pip=package, **options)
    ends(job, "Succeeded")

    assert texts(job) == ["(3, 8) False from a wheel"] * 2
    assert list(job.outputs()) == ["worker-0", "worker-1"]
    with pytest.raises(tfrun.BadInput, match="--image could not be pulled on the login node"):
        jobs.start("pass", image=f"docker-archive://{tmp_path}/missing.tar", **options)
