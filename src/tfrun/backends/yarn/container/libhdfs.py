"""The variables that libhdfs needs, through which TensorFlow and PyArrow read hdfs:// paths."""

from __future__ import annotations

import glob
import os
import shutil
from typing import Mapping

_JVM_FOLDERS = ("lib/server", "jre/lib/*/server", "lib/*/server")


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """`env` is the container's own, as the NodeManager made it."""
    java = shutil.which("java", path=env.get("PATH"))
    java_home = env.get("JAVA_HOME") or (java and os.path.dirname(os.path.dirname(os.path.realpath(java))))
    hadoop_homes = [env[name] for name in ("HADOOP_HDFS_HOME", "HADOOP_COMMON_HOME", "HADOOP_HOME") if env.get(name)]
    libraries = [f"{glob.escape(java_home)}/{folder}/libjvm.so" for folder in _JVM_FOLDERS if java_home]
    # Cloudera keeps libhdfs two folders up, in lib64.
    libraries += [
        f"{glob.escape(home)}/{folder}/libhdfs.so" for home in hadoop_homes for folder in ("lib/native", "../../lib64")
    ]
    folders = [os.path.normpath(os.path.dirname(path)) for pattern in libraries for path in sorted(glob.glob(pattern))]
    found = {
        "JAVA_HOME": java_home,
        "HADOOP_HDFS_HOME": next(iter(hadoop_homes), None),
        "CLASSPATH": _expanded(env.get("CLASSPATH", "")),
        "LD_LIBRARY_PATH": os.pathsep.join(dict.fromkeys(filter(None, [env.get("LD_LIBRARY_PATH"), *folders]))),
        # Its JVM would otherwise take a quarter of the node's memory as its limit.
        "LIBHDFS_OPTS": env.get("LIBHDFS_OPTS") or "-Xms64m -Xmx512m",
    }
    return {name: value for name, value in found.items() if value}


def _expanded(classpath: str) -> str:
    """Only the `java` command expands wildcards. A JVM that a library starts does not."""
    entries = []
    for entry in filter(None, classpath.split(os.pathsep)):
        entries += sorted(glob.glob(f"{glob.escape(entry[:-1])}*.jar")) if entry.endswith("/*") else [entry]
    return os.pathsep.join(entries)
