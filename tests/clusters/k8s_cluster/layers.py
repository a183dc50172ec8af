"""The files of the images: one cached folder a layer, made from this machine and this Python."""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from .commands import ClusterError, run, write
from .layout import DEBIAN, LAYERS

# With what they require, and no more: code that leans on tfrun's own dependencies must fail in a pod.
TENSORFLOW_PACKAGES = ["tensorflow", "tf-keras", "tensorboard", "scikit-learn"]

_PYTHON = f"python{sysconfig.get_python_version()}"
_STDLIB = Path("usr/local/lib", _PYTHON)
_LIBRARIES = Path("usr/lib", f"{os.uname().machine}-linux-gnu")


def build() -> dict[str, Path]:
    """Return each layer's folder by name, first building those that the cache lacks."""
    pip, tensorflow = _with_requirements(["pip"]), _with_requirements(TENSORFLOW_PACKAGES)
    recipes = {
        "pause": (_build_pause, []),
        "shell": (_build_shell, []),
        "python": (_build_python, pip),
        "tensorflow": (None, tensorflow),
    }
    folders = {}
    for name, (build_files, packages) in recipes.items():
        inputs = [Path(__file__).read_text(), sys.version, sorted((p.name, p.version) for p in packages)]
        folder = LAYERS / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
        if not folder.exists():
            print(f"Building the {name} layer", flush=True)
            partial = LAYERS / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            if build_files:
                build_files(partial)
            for package in packages:
                _add_package(partial, package)
            partial.rename(folder)
        folders[name] = folder
    return folders


def prune(keep: dict[str, Path]) -> None:
    """Remove older builds. Only while the cluster is down: its images are these very folders."""
    for folder in set(LAYERS.iterdir()) - set(keep.values()):
        shutil.rmtree(folder)


def link_packages(root: Path, names: list[str]) -> None:
    """Make a layer of these packages and all that they require."""
    for package in _with_requirements(names):
        _add_package(root, package)


def _build_pause(root: Path) -> None:
    _add_file(DEBIAN / "usr/bin/catatonit", root / "pause")


def _build_shell(root: Path) -> None:
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for name, mode in {"tmp": 0o1777, "var/tmp": 0o1777, "root": 0o700, "home": 0o755}.items():
        (root / name).mkdir(parents=True)
        (root / name).chmod(mode)
    write(root / "etc/passwd", "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n")
    write(root / "etc/group", "root:x:0:\nnogroup:x:65534:\n")
    write(root / "etc/nsswitch.conf", "hosts: files dns\n")
    _add_programs(root, "bash", "coreutils", "dash")
    _add_tree(Path("/usr/lib/locale/C.utf8"), root / "usr/lib/locale/C.utf8")


def _build_python(root: Path) -> None:
    _add_programs(root, "findutils", "grep", "gzip", "hostname", "sed", "tar")
    # Wheels take these for granted.
    for library in _debian_files(r"/lib/[^/]+/lib[^/]+\.so\.\d+$", "libc6", "libgcc-s1", "libstdc++6", "zlib1g"):
        _add_file(library, root / _LIBRARIES / library.name)

    # Python finds its library beside its program, so it can move to where any user may read it.
    interpreter, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    _add_file(interpreter, root / "usr/local/bin" / _PYTHON)
    for name in ("usr/local/bin/python", "usr/local/bin/python3", "usr/bin/python3"):
        (root / name).symlink_to(f"/usr/local/bin/{_PYTHON}")
    _add_tree(stdlib, root / _STDLIB, skip=("site-packages", "test", "EXTERNALLY-MANAGED"))
    _add_libraries(root, [interpreter, *stdlib.glob("lib-dynload/*.so")])


def _add_programs(root: Path, *packages: str) -> None:
    programs = _debian_files(r"^(/usr)?/bin/.", *packages)
    for program in programs:
        _add_file(program, root / "usr/bin" / program.name)
    _add_libraries(root, [program for program in programs if program.read_bytes().startswith(b"\x7fELF")])


def _add_libraries(root: Path, binaries: list[Path]) -> None:
    listing = run("ldd", *binaries)
    for name, source in set(re.findall(r"^\t([^/\s]+) => (/\S+)", listing, re.MULTILINE)):
        _add_file(Path(source), root / _LIBRARIES / name)
    for loader in set(re.findall(r"^\t(/lib\S+)", listing, re.MULTILINE)):
        _add_file(Path(loader), root / f"usr{loader}")


def _debian_files(pattern: str, *packages: str) -> list[Path]:
    lines = run("dpkg-query", "--listfiles", *packages).splitlines()
    return [Path(line) for line in lines if re.search(pattern, line) and Path(line).is_file()]


def _with_requirements(names: list[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        # TensorFlow is installed as tensorflow-cpu where that exists.
        package = next((p for n in (name, f"{name}-cpu") for p in metadata.distributions(name=n)), None)
        if package is None and name in names:
            raise ClusterError(f"The images need {name}. Install it for {sys.executable}, and run this again.")
        # Any other that is missing is required only on another platform.
        if package is not None and package.name not in found:
            found[package.name] = package
            required = [line for line in package.requires or [] if not re.search(r"\bextra *==", line)]
            pending += [re.split(r"[^\w.-]", line)[0] for line in required]
    return list(found.values())


def _add_package(root: Path, package: metadata.Distribution) -> None:
    for file in package.files or []:
        source, target = Path(file.locate()), root / _STDLIB / "site-packages" / file
        if ".." in file.parts or not source.is_file():
            continue
        _add_file(source, target)
        # Not every installer lists these, and a pod that is not root could not write them.
        compiled = Path("__pycache__", f"{source.stem}.{sys.implementation.cache_tag}.pyc")
        if source.suffix == ".py" and (source.parent / compiled).exists():
            _add_file(source.parent / compiled, target.parent / compiled)
    # The installed scripts name this machine's interpreter.
    for script in package.entry_points.select(group="console_scripts"):
        call = f"import sys\nimport {script.module} as module\nsys.exit(module.{script.attr}())\n"
        write(root / "usr/local/bin" / script.name, f"#!/usr/local/bin/python\n{call}").chmod(0o755)


def _add_tree(source: Path, target: Path, skip: tuple[str, ...] = ()) -> None:
    for entry in source.iterdir():
        if entry.name in skip:
            continue
        if entry.is_dir():
            _add_tree(entry, target / entry.name)
        elif entry.is_file():
            _add_file(entry, target / entry.name)


def _add_file(source: Path, target: Path) -> None:
    """Link the file where that works, which saves 2 GB. A pod's writes go to a layer of its own."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    status = source.stat()
    if status.st_mode & 0o004:
        try:
            os.link(source.resolve(), target)
        except OSError:
            pass  # It is on another file system.
        else:
            return
    # With its time, or its .pyc would be stale.
    shutil.copy2(source, target)
    target.chmod(0o755 if status.st_mode & 0o100 else 0o644)
