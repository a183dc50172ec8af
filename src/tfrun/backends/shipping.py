"""What travels to any cluster: the project's archive, and the job with its paths as they will be in the copy."""

from __future__ import annotations

import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tfrun.backends import holds, home
from tfrun.backends.base import CALL_INPUT, SavedJob
from tfrun.config.layers import job_and_roles
from tfrun.config.plan import Plan
from tfrun.config.text_files import shown
from tfrun.config.values import URL
from tfrun.core.errors import BadInput
from tfrun.core.job import MODULE, SCRIPT, JobSpec, RoleSpec
from tfrun.core.units import name_some
from tfrun.packing import imports
from tfrun.packing.archives import Archive, pack
from tfrun.packing.changes import Packed, pack_changes
from tfrun.packing.credentials import holds_credentials
from tfrun.packing.project import EXTRAS, check_size, files_under, included, list_project, name_in_copy
from tfrun.packing.snapshot import OUTPUT_FOLDER
from tfrun.runtime.agent.workspace import CODE_DIR, apply_changes
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside, unpack
from tfrun.runtime.record.job_document import JobDocument, Workspace

# In the archive: what travels with the project without being part of it.
INPUTS, _LIBRARIES = f"{EXTRAS}/inputs", f"{EXTRAS}/libraries"


@dataclass
class PackedProject:
    spec: JobSpec
    packed: Packed
    workspace: Workspace
    warnings: list[str]
    # The user's files in the archive, sorted.
    names: list[str]

    @property
    def code(self) -> Archive:
        return self.packed.archive


@dataclass
class Selection:
    # Each file's name in the copy, and its path here.
    files: dict[str, str]
    warnings: list[str]
    # The names of the scripts, of what they import, and of the files that they name.
    reached: list[str]


def sends_project(plan: Plan) -> bool:
    """Whether the project is sent. A TFJob's code is in its image, unless options name code that is here."""
    has_own_code = any(role.program.kind in (SCRIPT, MODULE) for role in plan.spec.roles)
    return not plan.templates or has_own_code or bool(plan.call or plan.options.include)


def podless_problems(plan: Plan) -> list[str]:
    """What a TFJob needs that only pods can give."""
    problems, title = [], plan.kind.title
    if not sends_project(plan):
        problems.append(f"a manifest's code is in its image, and {title} runs no pods. Name a script to run instead.")
    if differing := sorted({name for own in plan.task_env.values() for name in own}):
        problems.append(
            f"{', '.join(differing)}: {title} has no pods to take this from. Have the script read TFRUN_TASK, and "
            "remove the variable or set it with -e."
        )
    return problems


def path_in_copy(path: str, root: str, workdir: str) -> str:
    """The file's path from the tasks' working folder. It never begins with `-`, which would read as a flag."""
    relative = os.path.relpath(name_in_copy(path, root), workdir)
    return os.path.join(os.curdir, relative) if relative.startswith("-") else relative


def workdir_of(plan: Plan) -> str:
    """The caller's place in the project, where the tasks start."""
    return os.path.relpath(plan.cwd, plan.options.project) if is_inside(plan.cwd, plan.options.project) else os.curdir


def select_files(
    plan: Plan, limit_bytes: int, packages: Mapping[str, str] | None = None, with_inputs: bool = True
) -> Selection:
    """The project, its inputs, and the files of `packages`, without credentials. Raises BadInput."""
    root, include = plan.options.project, plan.options.include or []
    files, asked, reached = {}, {}, []
    if sends_project(plan):
        refuse_home_folder(root)
        reach = imports.follow(dict.fromkeys(role.program for role in plan.spec.roles), plan.cwd, root)
        files = list_project(root, plan.options.exclude or (), [path for path in reach.sources if path.endswith(".py")])
        asked = included(root, [*include, *_scripts(plan)])
        reached = [name_in_copy(path, root) for path in (*_scripts(plan), *reach.sources, *reach.named)]
    asked_by = {name: "--pip and -r" for name in packages or () if name not in files}
    asked_by |= {name: "--include" for name in asked if name not in files}
    for name, address in _local_inputs(plan).items() if with_inputs else ():
        data = files_under(address, f"{INPUTS}/{name}")
        asked |= data
        asked_by |= dict.fromkeys(data, f"--input {name}")
    files |= {**(packages or {}), **asked}

    holders = job_and_roles(plan.settings)
    env_files = {os.path.realpath(path) for holder in holders for path in holder.get("env_files", ())}
    env_files -= set(map(os.path.realpath, [*include, *_local_inputs(plan).values()]))
    withheld = [
        name
        for name, path in files.items()
        if (name not in asked and holds_credentials(name, path)) or (env_files and os.path.realpath(path) in env_files)
    ]
    warnings = [_withheld_warning([files.pop(name) for name in withheld])] if withheld else []
    if sends_project(plan) and (unsent := _named_and_unsent(plan, [*files, *withheld])):
        is_outside = not is_inside(os.path.abspath(os.path.join(plan.cwd, unsent[0])), root)
        fix = "name a --project that holds it" if is_outside else f"add --include {shlex.quote(unsent[0])}"
        warnings.append(
            f"{name_some(unsent)} {'is' if len(unsent) == 1 else 'are'} named in the arguments, and not sent. "
            f"If the job reads such a path, {fix}, or bring data with --input."
        )
    # A keytab is a password, and tasks must not have it even if it is included.
    keytab = plan.options.keytab or os.environ.get("TFRUN_KEYTAB")
    if keytab and os.path.exists(keytab):
        files = {name: path for name, path in files.items() if not os.path.samefile(path, keytab)}
    check_size(files, root, limit_bytes, asked_by, is_fixed=bool(plan.options.no_agent))
    return Selection(files, warnings, list(dict.fromkeys(reached)))


def _named_and_unsent(plan: Plan, names: list[str]) -> list[str]:
    """The relative paths among the arguments that hold something here, and nothing in the copy."""
    root, unsent = plan.options.project, []
    for word in dict.fromkeys(word.rpartition("=")[2] for role in plan.spec.roles for word in role.program.args):
        path = os.path.normpath(os.path.join(plan.cwd, word))
        if os.path.isabs(word) or is_inside(root, path) or not _holds_input(path):
            continue
        own = os.path.relpath(path, root)
        if not any(name == own or name.startswith(f"{own}/") for name in names):
            unsent.append(word)
    return unsent


def _holds_input(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isdir(path):
            # A folder of data may be too large to list.
            with os.scandir(path) as entries:
                return not OUTPUT_FOLDER.fullmatch(os.path.basename(path)) and any(entries)
        return os.path.isfile(path)
    return False


def _scripts(plan: Plan) -> list[str]:
    return list(dict.fromkeys(role.program.target for role in plan.spec.roles if role.program.kind == SCRIPT))


def _local_inputs(plan: Plan) -> dict[str, str]:
    return {name: address for name, address in (plan.options.input or {}).items() if not re.match(URL, address)}


def refuse_home_folder(root: str) -> None:
    home = os.path.realpath(os.path.expanduser("~"))
    if is_inside(home, os.path.realpath(root)):
        raise BadInput(
            f"the project, {root}, {'is' if os.path.realpath(root) == home else 'holds'} your home folder, and all of "
            "it would be sent to the cluster. Put the code in a folder of its own, and run tfrun there or name it with "
            "--project."
        )


def _withheld_warning(paths: list[str]) -> str:
    names = sorted(map(shown, paths))
    return (
        f"{name_some(names, 10)} may hold secrets, and {'is' if len(names) == 1 else 'are'} not sent. "
        f"If the job reads such a file, ask for it: --include {shlex.quote(names[0])}"
    )


def pack_project(
    plan: Plan, packages: Mapping[str, str | bytes] | None = None, with_inputs: bool = True
) -> PackedProject:
    """`packages` are sent whether or not the project is. It maps names in the copy to paths here, or to content."""
    root, workdir, packages = plan.options.project, workdir_of(plan), packages or {}
    paths = {name: source for name, source in packages.items() if isinstance(source, str)}
    selection = select_files(plan, plan.options.max_project_size, paths, with_inputs)
    described = {name: f"{address} (it is empty)" for name, address in _local_inputs(plan).items()}
    contents = {**{name: source for name, source in packages.items() if name not in paths}, **selection.files}
    names = sorted(contents)
    import_paths = []
    if plan.call:
        import cloudpickle

        contents[f"{INPUTS}/{CALL_INPUT}"], described[CALL_INPUT] = plan.call, "the function"
        contents.update(files_under(os.path.dirname(cloudpickle.__file__), f"{_LIBRARIES}/cloudpickle"))
        own = [path for path in map(os.path.abspath, sys.path) if is_inside(path, root) and "-packages" not in path]
        import_paths = list(dict.fromkeys([_LIBRARIES, workdir, *(os.path.relpath(path, root) for path in own)]))

    def moved(role: RoleSpec) -> RoleSpec:
        if role.program.kind != SCRIPT:
            return role
        return replace(role, program=replace(role.program, target=path_in_copy(role.program.target, root, workdir)))

    warnings = [
        f"{shown(script)} is outside the project, so it is sent without the files beside it. See --project."
        for script in _scripts(plan)
        if not is_inside(script, root)
    ] + selection.warnings
    spec = replace(plan.spec, roles=tuple(map(moved, plan.spec.roles)))
    label = "Packing the project"
    if terms := holds.terms_of(plan):
        likely = [f"{INPUTS}/{CALL_INPUT}", *selection.reached]
        packed = pack_changes(contents, likely, label, holds.folder_of(terms["key"]))
    else:
        packed = Packed(pack(contents, label))
    workspace: Workspace = {
        "code_sha256": packed.archive.sha256,
        "workdir": workdir,
        "import_paths": import_paths,
        "in_image_folder": not sends_project(plan),
        "pip_arguments": [],
        "inputs": {name: {"path": f"{CODE_DIR}/{INPUTS}/{name}", "shown": text} for name, text in described.items()},
    }
    if packed.changes:
        workspace["changes"] = packed.changes
    return PackedProject(spec, packed, workspace, warnings, names)


def saved_job(document: JobDocument, read_code: Callable[[], bytes], restore_code: bool) -> SavedJob:
    """For `rerun` of a job whose project was packed. `read_code` gives that archive."""
    submitted, workspace = document["submitted"], document["workspace"]
    saved = SavedJob(submitted["settings"], submitted["cwd"])
    is_call = workspace is not None and CALL_INPUT in workspace["inputs"]
    if restore_code or is_call:
        code = io.BytesIO(read_code())
        saved.moved = (submitted["root"], home.new_dir(home.RESTORED))
        outdated = workspace["changes"].get("outdated", ()) if workspace and "changes" in workspace else ()
        unpack(code, saved.moved[1], lambda name: name not in outdated)
        if workspace:
            apply_changes(workspace, saved.moved[1])
        if is_call:
            with open(os.path.join(saved.moved[1], INPUTS, CALL_INPUT), "rb") as file:
                saved.call = file.read()
    return saved
