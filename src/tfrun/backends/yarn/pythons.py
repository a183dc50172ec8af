"""Getting each role's Python environment into the cluster's cache."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from tfrun.backends import home
from tfrun.backends.base import Tell
from tfrun.backends.pythons import Choice, cache_dir
from tfrun.backends.yarn.container import layout
from tfrun.config.plan import Plan
from tfrun.config.values import URL
from tfrun.core.errors import BadInput
from tfrun.core.job import SCRIPT
from tfrun.core.units import format_bytes
from tfrun.packing import environments
from tfrun.packing.archives import runtime_zip
from tfrun.packing.environments import hdfs
from tfrun.packing.progress import progress_bar
from tfrun.runtime.files import replacing

if TYPE_CHECKING:
    from tfrun.backends.yarn.session import Session

_MAIN = "backends/yarn/container/boot.py"
_CONTAINER_SIDE = ("backends/__init__.py", "backends/yarn/__init__.py", "backends/yarn/container")
_HADOOP_URL = re.compile(rb"(?:hdfs|viewfs)://")

Links = dict[str, layout.Link]


def mentions_hdfs(plan: Plan) -> bool:
    """Whether the tasks themselves seem to read or write Hadoop's files."""
    texts = [plan.call or b""]
    for role in plan.spec.roles:
        texts += [os.fsencode(word) for word in (*role.program.args, *role.env.values())]
        if role.program.kind == SCRIPT and os.path.isfile(role.program.target):
            texts.append(Path(role.program.target).read_bytes())
    return any(map(_HADOOP_URL.search, texts))


def runtime_archive() -> bytes:
    return runtime_zip(_MAIN, _CONTAINER_SIDE)


class Shipper:
    """Archives are named by their content, so each is uploaded once, and stays in the nodes' caches."""

    def __init__(self, session: Session, target: environments.Target, tell: Tell) -> None:
        self._session, self._target, self._tell = session, target, tell

    def for_agents(self) -> Links:
        python = environments.agent_environment(cache_dir(), self._target).archive
        runtime = runtime_archive()
        with tempfile.NamedTemporaryFile() as file:
            file.write(runtime)
            file.flush()
            return {
                layout.AGENT_PYTHON: self._upload(python.name, python.path),
                layout.RUNTIME: self._upload(f"{hashlib.sha256(runtime).hexdigest()[:32]}.zip", file.name),
            }

    def for_tasks(self, choice: Choice, uses_hdfs: bool, may_use_hdfs: bool) -> Links:
        if choice.folder:
            return {}
        archive = self._download(choice.archive) if choice.archive and re.match(URL, choice.archive) else choice.archive
        packed = choice.pack(self._target, archive, may_use_hdfs)
        obstacle = hdfs.obstacle(packed.packages) if uses_hdfs else None
        for note in filter(None, [*packed.notes, obstacle]):
            self._tell(f"warning: {note}")
        parts = {layout.ENVIRONMENT: packed.archive, layout.EDITABLE: packed.editable}
        return {link: self._upload(part.name, part.path) for link, part in parts.items() if part}

    def _upload(self, name: str, path: str) -> layout.Link:
        files, url, size = self._session.files, f"{self._session.root}/cache/{name}", os.path.getsize(path)
        if not files.exists(url):
            if size > 50 * 2**20:
                self._tell(f"Uploading the environment ({format_bytes(size)}). Later jobs will reuse it.")
            try:
                # Never replaced: a node refuses a file whose time is not the one that a job declared.
                with progress_bar("Uploading", size) as advance, files.replacing(url, replace=False) as file:
                    file.copy_from(path, advance)
            except FileExistsError:
                pass  # Another submission was quicker.
        return {"url": url, "cached": True}

    def _download(self, url: str) -> str:
        """A ready archive is made relocatable here before it is shipped. One copy of each URL is kept."""
        try:
            info = self._session.files.info(url)
        except FileNotFoundError as error:
            raise BadInput(f"--environment: there is nothing at {url}. Check the address.") from error
        folder = os.path.join(home.private_dir("downloads"), hashlib.sha256(url.encode()).hexdigest()[:16])
        path, modified_s = os.path.join(folder, url.rpartition("/")[2]), info.modified_ms / 1000
        if not os.path.exists(path) or abs(os.path.getmtime(path) - modified_s) > 0.0005:
            with progress_bar("Fetching the environment", info.size) as advance, replacing(path) as file:
                for chunk in self._session.files.chunks(url, size=info.size):
                    advance(file.write(chunk))
            os.utime(path, (modified_s, modified_s))
        return path
