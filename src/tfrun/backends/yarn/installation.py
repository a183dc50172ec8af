"""Finding Java, and Hadoop's configuration and jars, as the `hadoop` command does."""

from __future__ import annotations

import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from tfrun.core.errors import BackendError, missing_extra

_USUAL_CONF_DIR = "/etc/hadoop/conf"
_JAR_FOLDERS = ("common", "common/lib", "hdfs", "hdfs/lib", "yarn", "yarn/lib")
_COMMAND_TIMEOUT_S = 60


@dataclass(frozen=True)
class Installation:
    java: str
    conf_dir: str
    classpath: tuple[str, ...]
    java_options: tuple[str, ...]


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("py4j", "packaging"))):
        raise missing_extra("YARN", "py4j and packaging", "yarn")


def find(conf_dir: str | None = None) -> Installation:
    """Raises BackendError with the fix. `conf_dir` is that of an earlier job, used if it is still there."""
    require_extra()
    from tfrun.backends.yarn.container.jvm import find_java

    env = os.environ
    command = _hadoop_command(env)
    conf_dir = conf_dir if conf_dir and os.path.isdir(conf_dir) else _conf_dir(env, command)
    # With no configuration, Hadoop would quietly call this machine for a quarter of an hour.
    if not os.path.isfile(os.path.join(conf_dir, "yarn-site.xml")):
        raise BackendError(
            f"no Hadoop configuration was found: {conf_dir} has no yarn-site.xml",
            "Set HADOOP_CONF_DIR to the folder with your cluster's core-site.xml and yarn-site.xml.",
        )
    java = find_java(env)
    if java is None:
        where = (
            f"JAVA_HOME is {env['JAVA_HOME']}, which has no bin/java" if env.get("JAVA_HOME") else "none is on the PATH"
        )
        raise BackendError(f"Hadoop's client needs Java, and {where}", "Install Java 8 or later, and set JAVA_HOME.")
    try:
        options = shlex.split(f"{env.get('HADOOP_OPTS', '')} {env.get('HADOOP_CLIENT_OPTS', '')}")
    except ValueError as error:
        raise BackendError(f"HADOOP_OPTS or HADOOP_CLIENT_OPTS cannot be read: {error}", "Close the quote.") from error
    return Installation(java, conf_dir, (conf_dir, *_jars(env, command, conf_dir)), tuple(options))


def _hadoop_command(env: Mapping[str, str]) -> str | None:
    in_home = env.get("HADOOP_HOME") and shutil.which(os.path.join(env["HADOOP_HOME"], "bin", "hadoop"))
    return in_home or shutil.which("hadoop")


def _conf_dir(env: Mapping[str, str], command: str | None) -> str:
    named = env.get("HADOOP_CONF_DIR") or env.get("YARN_CONF_DIR")
    if named:
        return os.path.abspath(named)
    home = env.get("HADOOP_HOME") or (command and os.path.dirname(os.path.dirname(os.path.realpath(command))))
    folders = [os.path.abspath(os.path.join(home, name)) for name in ("etc/hadoop", "conf") if home]
    return next((each for each in folders if os.path.isfile(os.path.join(each, "yarn-site.xml"))), _USUAL_CONF_DIR)


def _jars(env: Mapping[str, str], command: str | None, conf_dir: str) -> list[str]:
    extra = env.get("HADOOP_CLASSPATH", "")
    if command:
        entries = _ask_classpath(command, conf_dir, extra).split(os.pathsep)
    elif env.get("HADOOP_HOME") and os.path.isdir(f"{env['HADOOP_HOME']}/share/hadoop"):
        entries = [*(f"{env['HADOOP_HOME']}/share/hadoop/{name}/*" for name in _JAR_FOLDERS), *extra.split(os.pathsep)]
    elif extra:
        entries = extra.split(os.pathsep)
    else:
        raise BackendError(
            "Hadoop's jars were not found",
            "Put `hadoop` on the PATH, or set HADOOP_HOME, or list the client's jars in HADOOP_CLASSPATH.",
        )
    return [os.path.abspath(entry) for entry in entries if entry]


@functools.cache
def _ask_classpath(command: str, conf_dir: str, extra: str) -> str:
    env = {**os.environ, "HADOOP_CONF_DIR": conf_dir, "HADOOP_CLASSPATH": extra}
    try:
        result = subprocess.run(
            [command, "classpath"],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(f"`{command} classpath` failed: {error}", "Fix the Hadoop client here.") from error
    if result.returncode or not result.stdout.strip():
        said = result.stderr.strip()[-500:] or "it printed nothing"
        raise BackendError(f"`{command} classpath` failed: {said}", "Fix the Hadoop client here.")
    return result.stdout.strip().splitlines()[-1]
