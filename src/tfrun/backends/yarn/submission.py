"""Checking a job against the cluster, uploading it, and handing it to the ResourceManager."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import Request, Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.pythons import target_of
from tfrun.backends.submitting import begin_outputs, first_status, interrupted_by_signals
from tfrun.backends.yarn import admission, holds, login, pythons
from tfrun.backends.yarn.container import launching, layout
from tfrun.backends.yarn.container.jvm import HadoopError, explained
from tfrun.backends.yarn.container.recorder import status_document
from tfrun.backends.yarn.container.tokens import is_secure
from tfrun.backends.yarn.rendering import APPLICATION_TYPE, Draft
from tfrun.backends.yarn.session import Session
from tfrun.config.backends import YARN
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.units import format_duration
from tfrun.packing.environments import PY4J_JAR
from tfrun.packing.progress import progress_bar
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import CODE_FILE, JOB_FILE, OUTPUTS_DIR, STATUS_FILE, encode_document
from tfrun.runtime.record.job_document import Workspace
from tfrun.runtime.storage.store import StoreError

# An ApplicationMaster that ran this long does not count against the cluster's limit on attempts.
_FORGIVEN_AFTER_MS = 10 * 60 * 1000
# A node's launch script has the last part of each link's URL between double quotes, unescaped.
_READ_BY_SHELL = re.compile(r'["$`\\]')


def stage(session: Session, request: Request, tell: Tell) -> None:
    """Every refusal comes before the first upload."""
    plan = request.plan
    draft: Draft = request.details
    job, sizes = draft.job, draft.job["roles"]
    wanted = any(size["gpus"] for size in sizes.values()), any(size["label"] for size in sizes.values())
    job["run_id"], limits = admission.new_application(session, plan.options.queue, *wanted)
    problems = admission.problems(limits, plan.options.queue, sizes, job["master"]["memory_mb"])
    links = _remote_inputs(session, plan, draft.project.workspace, problems)
    if problems:
        raise BadInput(*problems)
    job.update({"user": session.user, "secure": is_secure(session.jvm), "classpath": _classpath(session)})
    _place_outputs(session, plan, job)
    request.store_url, request.access = job["store"], {"where": plan.settings}
    keytab = login.keytab_of(plan.settings) if job["secure"] else None
    job["principal"] = keytab[1] if keytab else None
    others = [
        job["hadoop_store"] or job["staging"],
        *(link["url"] for link in links.values()),
        *(plan.options.name_node or ()),
    ]
    job["file_systems"] = list(dict.fromkeys([session.files.home(), session.root, *others]))
    if job["secure"]:
        _collect_tokens(session, draft, tell)

    shipper = pythons.Shipper(session, target_of(plan), tell)
    # An Estimator's model_dir is nearly always on HDFS, and may be worked out only in the task.
    may_use_hdfs = draft.uses_hdfs or any(role.program.target == "run_experiment" for role in plan.spec.roles)
    shipped = {
        choice: shipper.for_tasks(choice, draft.uses_hdfs, may_use_hdfs)
        for choice in dict.fromkeys(draft.choices.values())
    }
    for role, choice in draft.choices.items():
        sizes[role]["links"] = {**shipped[choice], **links}
    staged: pythons.Links = {name: {"url": f"{job['staging']}/{name}"} for name in (JOB_FILE, CODE_FILE)}
    job.update({"links": {**shipper.for_agents(), **staged}, "py4j_jar": PY4J_JAR})


def submit(session: Session, request: Request) -> None:
    """The job's folder is filled under another name. Renaming it claims the job's own."""
    plan, job, files = request.plan, request.details.job, session.files
    unnamed = f"{session.root}/jobs/.{job['run_id']}"
    with interrupted_by_signals(), store_errors(), contextlib.ExitStack() as rollback:
        hold, is_new = None, True
        if job["hold"]:
            hold, is_new = holds.take_or_prepare(session, job, os.urandom(6).hex())
            rollback.callback(_quietly, hold.kill)
        rollback.callback(_quietly, files.remove, unnamed)
        # What the ApplicationMaster is started with must be there for as long as it may be replaced.
        own_folder = hold.folder.url if hold else unnamed
        _fill(session, request, unnamed)
        if is_new:
            _equip_master(session, request, own_folder)
        _claim_name(session, unnamed, job)
        rollback.callback(_quietly, files.remove, job["staging"])
        begin_outputs(request, job, job["staging"], rollback)
        if hold:
            session.store(job["staging"]).write(layout.SUBMITTED_FILE, job["run_id"].encode())
        if is_new:
            rollback.callback(_quietly, session.kill, layout.application_of(job["run_id"]))
            _hand_over(session, request.details, own_folder if hold else job["staging"])
        rollback.pop_all()
    home.remember(plan.spec.name, YARN, session.place(session.root), plan.spec.project)


def _quietly(action: Any, *arguments: Any) -> None:
    with suppress(BackendError, StoreError):
        action(*arguments)


def _remote_inputs(session: Session, plan: Plan, workspace: Workspace, problems: list[str]) -> pythons.Links:
    """Each node fetches these for itself, once for all its tasks."""
    links: pythons.Links = {}
    for name, address in (plan.options.input or {}).items():
        if re.match(URL, address):
            try:
                url = session.files.resolve(address)
                session.files.check_readable(url)
                links[layout.INPUT_PREFIX + name] = {"url": url}
                if found := _READ_BY_SHELL.search(url.rpartition("/")[2]):
                    problems.append(
                        f"--input {name}: YARN cannot bring {address}, whose name has a {found[0]}. "
                        "Rename it, or give the folder that holds it."
                    )
            except FileNotFoundError:
                problems.append(f"--input {name}: there is nothing at {address}. Check the address.")
            except HadoopError as error:
                if "AccessControlException" not in error.kinds:
                    raise
                problems.append(f"--input {name}: {session.user} may not read {address}. Ask its owner for access.")
            workspace["inputs"][name] = {"path": f"../{layout.INPUT_PREFIX}{name}", "shown": address}
    return links


def _place_outputs(session: Session, plan: Plan, job: layout.YarnDocument) -> None:
    job.update({"staging": f"{session.root}/jobs/{plan.spec.name}", "hadoop_store": None})
    if address := plan.options.store:
        is_mounted = not re.match(URL, address)
        url = f"file://{address}" if is_mounted else address
        try:
            session.files.make_folder(url)
            job["hadoop_store"] = f"{session.files.resolve(url).rstrip('/')}/{plan.spec.name}"
        except (HadoopError, OSError) as error:
            raise BackendError(f"--store: {error}. Check the address, and that you can write there.") from error
        job["store"] = os.path.join(address, plan.spec.name) if is_mounted else job["hadoop_store"]
        job["shared_outputs"] = f"{job['store']}/{OUTPUTS_DIR}" if is_mounted else None
    job["outputs"] = f"{job['store'] or job['staging']}/{OUTPUTS_DIR}"


def _classpath(session: Session) -> list[str]:
    """The nodes' jars. A NodeManager fills in the variables that these name."""
    with explained("read yarn.application.classpath"):
        conf = session.jvm.conf
        usual = session.jvm.java("org.apache.hadoop.yarn.conf.YarnConfiguration").DEFAULT_YARN_APPLICATION_CLASSPATH
        return list(conf.getTrimmedStrings("yarn.application.classpath")) or list(usual)


def _collect_tokens(session: Session, draft: Draft, tell: Tell) -> None:
    draft.tokens, last_until = login.collect_tokens(session.jvm, draft.job["file_systems"])
    if not draft.job["principal"]:
        when = f"in {format_duration(last_until - time.time())}" if last_until else "at the cluster's limit"
        tell(
            f"warning: with no keytab, the job loses HDFS when its tokens expire {when}. "
            "For a longer job, give --keytab and --principal."
        )


def _fill(session: Session, request: Request, folder: str) -> None:
    draft, files = request.details, session.files
    job = draft.job
    job["created_at"] = time.time()
    files.make_folder(folder, private=True)
    small = {
        JOB_FILE: encode_document(job),
        STATUS_FILE: encode_document(status_document(first_status(job), job["run_id"])),
    }
    for name, content in small.items():
        with contextlib.closing(files.create(f"{folder}/{name}")) as file:
            file.write(content)
    with (
        progress_bar("Sending the project", draft.project.code.size) as advance,
        contextlib.closing(files.create(f"{folder}/{CODE_FILE}")) as file,
    ):
        for chunk in draft.project.code.chunks():
            file.write(chunk)
            advance(len(chunk))


def _equip_master(session: Session, request: Request, folder: str) -> None:
    job = request.details.job
    if job["held"]:
        session.store(folder).write(JOB_FILE, encode_document(job))
    if keytab := login.keytab_of(request.plan.settings) if job["principal"] else None:
        session.store(folder).write(layout.KEYTAB_FILE, Path(keytab[0]).read_bytes())


def _claim_name(session: Session, unnamed: str, job: layout.YarnDocument) -> None:
    files, folder = session.files, job["staging"]
    # The ApplicationMaster of a deleted job may have written once more before it was killed.
    if files.exists(folder) and not files.exists(f"{folder}/{JOB_FILE}"):
        files.remove(folder)
    try:
        files.rename(unnamed, folder, replace=False)
    except FileExistsError as error:
        raise home.name_in_use(job["spec"]["name"]) from error


def _hand_over(session: Session, draft: Draft, folder: str) -> None:
    jvm, job = session.jvm, draft.job
    links = {name: link for name, link in job["links"].items() if name != CODE_FILE}
    for name in (JOB_FILE, layout.KEYTAB_FILE) if job["principal"] else (JOB_FILE,):
        links[name] = {"url": f"{folder}/{name}"}
    with session.asking("submit the application") as yarn:
        record = jvm.java("java.lang.Class").forName(f"{launching.RECORDS}.ApplicationSubmissionContext")
        context = jvm.java("org.apache.hadoop.yarn.util.Records").newRecord(record)
        context.setApplicationId(session.application(layout.application_of(job["run_id"])))
        context.setApplicationName(job["spec"]["name"])
        context.setApplicationType(APPLICATION_TYPE)
        if job["queue"]:
            context.setQueue(job["queue"])
        context.setResource(launching.resource(jvm, job["master"]))
        context.setKeepContainersAcrossApplicationAttempts(True)
        context.setAttemptFailuresValidityInterval(_FORGIVEN_AFTER_MS)
        resources = launching.local_resources(jvm, session.files, links)
        context.setAMContainerSpec(launching.launch_context(jvm, job, resources, ["master"], draft.tokens))
        yarn.submitApplication(context)
