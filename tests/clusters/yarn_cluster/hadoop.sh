#!/bin/bash
# Stands in for the `hadoop`, `hdfs` and `yarn` scripts, which come only with Hadoop's tarball.
set -eu
home=$(cd "$(dirname "$0")/.." && pwd)
classpath=${HADOOP_CONF_DIR:-$home/etc/hadoop}
for part in common/lib common hdfs yarn; do
    classpath+=":$home/share/hadoop/$part/*"
done
classpath+=":$home/share/hadoop/hdfs"

case "${0##*/} ${1:-}" in
    *" classpath")
        if [ $# = 1 ]; then
            echo "$classpath"
            exit
        fi
        main=util.Classpath ;;
    *" version") main=util.VersionInfo ;;
    "hadoop fs" | "hdfs dfs") main=fs.FsShell ;;
    "hadoop dtutil") main=security.token.DtUtilShell ;;
    "hdfs datanode") main=hdfs.server.datanode.DataNode ;;
    "hdfs namenode") main=hdfs.server.namenode.NameNode ;;
    "yarn application" | "yarn applicationattempt" | "yarn container")
        main=yarn.client.cli.ApplicationCLI
        set -- "$1" "$@" ;;
    "yarn logs") main=yarn.client.cli.LogsCLI ;;
    "yarn node") main=yarn.client.cli.NodeCLI ;;
    "yarn nodemanager") main=yarn.server.nodemanager.NodeManager ;;
    "yarn queue") main=yarn.client.cli.QueueCLI ;;
    "yarn resourcemanager") main=yarn.server.resourcemanager.ResourceManager ;;
    "yarn rmadmin") main=yarn.client.cli.RMAdminCLI ;;
    *)
        echo "The test cluster has no \`${0##*/} ${1:-}\`. Its commands are listed in $0." >&2
        exit 2 ;;
esac
shift

# These JVMs live for minutes and do little, so starting is most of their cost.
options=(-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.net.preferIPv4Stack=true
    -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote -XX:-PrintWarnings)
for package in java.io java.lang java.lang.reflect java.math java.net java.text java.util java.util.concurrent \
    java.util.zip sun.security.util sun.security.x509; do
    options+=("--add-opens=java.base/$package=ALL-UNNAMED")
done
CLASSPATH=$classpath exec "$JAVA_HOME/bin/java" "${options[@]}" ${HADOOP_OPTS:-} "org.apache.hadoop.$main" "$@"
