"""A backend written from docs/architecture.md. Its cluster is the folder TFRUN_TOY_DIR; its machines are processes."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tfrun.backends import base, describing, home, recorded, shipping, submitting
from tfrun.core import lost_supervisor
from tfrun.runtime import tracking
from tfrun.runtime.agent import agent, workspace
from tfrun.runtime.net import loop
from tfrun.runtime.record import documents, job_document, recorder
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.supervisor import platform, supervisor, turns


def start(work_dir, command, stdin=subprocess.DEVNULL):
    work_dir.mkdir(parents=True, exist_ok=True)
    with open(work_dir / "process.log", "ab") as log:
        process = psutil.Popen(command, stdin=stdin, stdout=log, stderr=log, start_new_session=True)
    (work_dir / "pid").write_text(f"{process.pid} {process.create_time()}")
    tracking.record_agent(work_dir, work_dir.name, process.pid)


def is_alive(work_dir):
    with contextlib.suppress(FileNotFoundError, psutil.Error):
        pid, started = (work_dir / "pid").read_text().split()
        process = psutil.Process(int(pid))
        return process.create_time() == float(started) and process.status() != psutil.STATUS_ZOMBIE


class ToyBackend(base.Backend):
    def render(self, plan):
        project = shipping.pack_project(plan)
        spec = describing.with_warnings(project.spec, plan, project.warnings)
        folder = Path(os.environ["TFRUN_TOY_DIR"], spec.name)
        store = plan.options.store and f"{plan.options.store}/{spec.name}"
        outputs = f"{store or folder}/outputs"
        details = submitting.new_document(plan, spec, store, outputs, outputs, project), project, folder
        return base.Request(plan, "on the toy", describing.describe_tasks(spec), str(folder), details, project.warnings)

    def stage(self, request, tell):
        request.store_url = request.details[0]["store"]

    def submit(self, request, tell):
        document, project, folder = request.details
        if folder.exists():
            raise home.name_in_use(folder.name)
        folder.mkdir()
        with contextlib.ExitStack() as undo, socket.create_server(("127.0.0.1", 0)) as listener:
            undo.callback(shutil.rmtree, folder)
            document.update(created_at=time.time(), address=listener.getsockname())
            submitting.begin_outputs(request, document, folder, undo)
            (folder / documents.CODE_FILE).write_bytes(b"".join(project.code.chunks()))
            documents.write_document(folder / documents.JOB_FILE, document)
            documents.write_document(folder / documents.STATUS_FILE, submitting.first_status(document).to_record())
            # The shell replaces a killed supervisor, and keeps the listener open for the next one.
            keeper = ["sh", "-c", 'while "$@"; [ $? -gt 128 ]; do :; done', "keeper"]
            start(folder / "supervisor", [*keeper, sys.executable, __file__, "supervisor", folder], stdin=listener)
            home.remember(folder.name, "toy", {}, str(request.plan.cwd))
            undo.pop_all()

    def open(self, name):
        if (folder := Path(os.environ["TFRUN_TOY_DIR"], name)).is_dir():
            return ToyJob(name, folder)
        home.forget(name, {})
        raise home.no_such_job(name)

    def jobs(self):
        return recorded.statuses("toy", os.listdir(os.environ["TFRUN_TOY_DIR"]), self.open)


class ToyJob(recorded.RecordedJob):
    def ask_platform(self, last):
        return last if is_alive(self.folder / "supervisor") else lost_supervisor.Gone("its process ended", time.time())

    def supervisor_address(self):
        return tuple(self.document()["address"])

    def kill(self):
        for work_dir in [self.folder / "supervisor", *self.folder.glob("work/*")]:
            tracking.kill_recorded(work_dir, "", timeout_s=5)

    def remove(self):
        shutil.rmtree(self.folder)
        home.forget(self.name, {})

    def rename(self, new_name):
        FolderStore(self.folder / "outputs").make_links_relative()
        folder = self.folder.rename(self.folder.with_name(new_name))
        home.forget(self.name, {})
        home.remember(new_name, "toy", {}, os.getcwd())
        return ToyJob(new_name, folder)

    def exec(self, task, command, stdout):
        cwd, env = workspace.task_environment(self.folder / "work" / task)
        done = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE)
        stdout(done.stdout)
        return done.returncode


class ToyPlatform(platform.Platform):
    def __init__(self, folder):
        self.folder = folder

    def provide(self, task, last_address):
        if not is_alive(self.folder / "work" / task):
            self.remove(task)
            start(self.folder / "work" / task, [sys.executable, __file__, "agent", self.folder, task, last_address])
        elif not self.supervisor.slots[task].taken:
            self.supervisor.loop.later(0.2, lambda: self.provide(task, last_address))

    def check(self, task):
        if self.supervisor.slots[task].taken and not is_alive(self.folder / "work" / task):
            self.remove(task)
            self.supervisor.agent_gone(task, "its agent died")

    def remove(self, task):
        tracking.kill_recorded(self.folder / "work" / task, "", timeout_s=5)

    def close(self):
        for task in self.supervisor.slots:
            self.remove(task)


def main(role, folder, task=None, last_address=""):
    document = job_document.read_job(folder / documents.JOB_FILE)
    if role == "agent":
        code_file = folder / documents.CODE_FILE
        site = workspace.WorkspaceSite(document, task, tuple(document["address"]), folder / "work" / task, code_file)
        site.port, site.enforce_memory, site.echo = int(last_address.rpartition(":")[2] or 0), True, False
        os._exit(agent.Agent(site).run())
    record = recorder.Recorders(*map(recorder.FolderRecorder, filter(None, [document["store"], folder])))
    own = supervisor.Supervisor(document, loop.Loop(), ToyPlatform(folder), record, ToyJob(folder.name, folder).read)
    if trial := document["spec"].get("trial"):
        own.is_my_turn = turns.Queue(f"{folder.parent}.turns/{trial['lane']}", document["created_at"]).is_my_turn
    own.run(socket.socket(fileno=sys.stdin.fileno()))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
