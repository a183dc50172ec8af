"""Getting Hadoop from Maven Central, laid out as in its tarball, and Java and Kerberos from Debian."""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from ..k8s_cluster.commands import ClusterError, run, write
from ..k8s_cluster.tools import apt, fill, installed
from .layout import EMPTY_NAMESPACES, HADOOP_HOME, KERBEROS, SUPERUSER

HADOOP_VERSION = "3.5.0"
ARTIFACTS = [
    "hadoop-common",
    "hadoop-hdfs",
    "hadoop-hdfs-client",
    "hadoop-yarn-client",
    "hadoop-yarn-server-nodemanager",
    "hadoop-yarn-server-resourcemanager",
    "hadoop-yarn-server-timelineservice",
]
# Unpacked into the cache, not installed: that would start a service and write /etc/krb5.conf.
KERBEROS_PACKAGES = ["krb5-admin-server", "krb5-kdc", "krb5-user"]
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies"


def install(secure: bool) -> None:
    if not shutil.which("apt-get"):
        raise ClusterError("The test cluster is made of Debian's packages. Run it on Debian, or in a VM.")
    programs = {"default-jdk-headless": "javac", "maven": "mvn"}
    missing = [package for package, program in programs.items() if not shutil.which(program)]
    # A NodeManager signals its containers with `kill`, and its Hadoop has no native code to do it.
    if missing := missing + [package for package in ["procps"] if not installed(package)]:
        print(f"Installing {', '.join(missing)}", flush=True)
        apt("install", "--no-install-recommends", *missing)
    fill(HADOOP_HOME, [f"{name}:{HADOOP_VERSION}" for name in ARTIFACTS], _fetch_jars)
    _install_scripts()
    _compile_file_system()
    fill(EMPTY_NAMESPACES, [f"empty-hdfs:{HADOOP_VERSION}"], _format_namespaces)
    if secure:
        fill(KERBEROS, KERBEROS_PACKAGES, _unpack_kerberos)


def machine_java_home() -> Path:
    return Path(shutil.which("java") or "java").resolve().parents[1]


def _fetch_jars() -> None:
    dependencies = "".join(
        f"<dependency><groupId>org.apache.hadoop</groupId><artifactId>{name}</artifactId>"
        f"<version>{HADOOP_VERSION}</version></dependency>"
        for name in ARTIFACTS
    )
    libraries = HADOOP_HOME / "share/hadoop/common/lib"
    with tempfile.TemporaryDirectory() as project:
        write(
            Path(project, "pom.xml"),
            "<project><modelVersion>4.0.0</modelVersion><groupId>tfrun</groupId><artifactId>tests</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>",
        )
        options = ["--batch-mode", "--quiet", "-DincludeScope=runtime", f"-DoutputDirectory={libraries}"]
        run("mvn", *options, _COPY_JARS, env=dict(os.environ), cwd=project)
    for part in ("common", "hdfs", "yarn"):
        (HADOOP_HOME / "share/hadoop" / part).mkdir(exist_ok=True)
        for jar in list(libraries.glob(f"hadoop-{part}-*.jar")):
            jar.rename(HADOOP_HOME / "share/hadoop" / part / jar.name)
    # HDFS's pages come only with the tarball. Its web servers need the folders, but nothing in them.
    for name in ("datanode", "hdfs", "static"):
        (HADOOP_HOME / "share/hadoop/hdfs/webapps" / name).mkdir(parents=True)


def _install_scripts() -> None:
    script = Path(__file__).with_name("hadoop.sh").read_text()
    for name in ("hadoop", "hdfs", "yarn"):
        path = HADOOP_HOME / "bin" / name
        # Another cluster may be running it.
        if not path.exists() or path.read_text() != script:
            write(path, script).chmod(0o755)


def _compile_file_system() -> None:
    source, common = Path(__file__).with_name("QuickLocalFileSystem.java"), HADOOP_HOME / "share/hadoop/common"
    jar = common / f"tfrun-tests-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}.jar"
    if jar.exists():
        return
    with tempfile.TemporaryDirectory(dir=HADOOP_HOME) as work:
        classpath = f"{common}/*:{common}/lib/*"
        run(shutil.which("javac"), "-proc:none", "-classpath", classpath, "-d", f"{work}/classes", source)
        packed = shutil.make_archive(f"{work}/classes", "zip", f"{work}/classes")
        for earlier in common.glob("tfrun-tests-*.jar"):
            earlier.unlink()
        os.rename(packed, jar)


def _format_namespaces() -> None:
    """Done once, because it takes as long as starting a name node. Each cluster gets a copy."""
    env = {"JAVA_HOME": str(machine_java_home()), "HADOOP_USER_NAME": SUPERUSER, "PATH": os.defpath}
    for name in ("nn1", "nn2"):
        folder = f"-Ddfs.namenode.name.dir={(EMPTY_NAMESPACES / name).as_uri()}"
        run(HADOOP_HOME / "bin/hdfs", "namenode", folder, "-format", "-clusterid", "test", "-nonInteractive", env=env)


def _unpack_kerberos() -> None:
    with tempfile.TemporaryDirectory() as downloads:
        # First, because it brings the package lists up to date if need be.
        apt("download", *KERBEROS_PACKAGES, cwd=downloads)
        plan = run("apt-get", "--simulate", "install", "--no-install-recommends", *KERBEROS_PACKAGES)
        if libraries := re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE):
            apt("download", *libraries, cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            run("dpkg-deb", "--extract", package, KERBEROS)
