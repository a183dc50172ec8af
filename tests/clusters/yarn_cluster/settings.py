"""Hadoop's configuration files: one folder for clients, and one for each daemon."""

from xml.etree import ElementTree

from ..k8s_cluster.commands import write
from .layout import HADOOP_HOME, HOST, LABEL, LABELLED_NODE, SUPERUSER, Site, principal

Settings = dict[str, object]

CLIENT = "client"
DATA_NODE = "datanode"
GPUS = {"node-2": 2, LABELLED_NODE: 2}
_RM_SERVICES = ("address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address")
_LOGGING = """\
log4j.rootLogger={level},console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{{ISO8601}} %p %c{{2}}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
"""


def write_all(site: Site) -> None:
    for name in (CLIENT, DATA_NODE, *site.name_nodes, *site.resource_managers, *site.nodes, LABELLED_NODE):
        write_one(site, name)


def write_one(site: Site, name: str, hdfs_changes: Settings | None = None) -> None:
    files = {"core-site": _core(site), "hdfs-site": _hdfs(site), "yarn-site": _yarn(site)}
    # Clients keep Hadoop's own patience, and are not told which resource types there are.
    if name != CLIENT:
        files["core-site"] |= _daemon_core(site, name)
        files["hdfs-site"] |= _daemon_hdfs(site, name) | (hdfs_changes or {})
        files["yarn-site"] |= _daemon_yarn()
        files["resource-types"] = {
            "yarn.resource-types": "yarn.io/gpu",
            "yarn.resource-types.yarn.io/gpu.maximum-allocation": max(GPUS.values()),
        }
    if name in site.resource_managers:
        files["yarn-site"] |= _resource_manager(site, name)
        files["capacity-scheduler"] = _queues()
    if name in (*site.nodes, LABELLED_NODE):
        files["yarn-site"] |= _node_manager(site, name)
        files["node-resources"] = {"yarn.nodemanager.resource-type.yarn.io/gpu": GPUS.get(name, 0)}
    for file, settings in files.items():
        write(site.conf(name) / f"{file}.xml", _xml(settings))
    write(site.conf(name) / "log4j.properties", _LOGGING.format(level="WARN" if name == CLIENT else "INFO"))


def node_path(site: Site) -> str:
    return f"{HADOOP_HOME}/bin:{site.java_home}/bin:{site.folder}/bin"


def _core(site: Site) -> Settings:
    hdfs = f"hdfs://{site.address('nn1', 'rpc')}"
    # These users have no accounts on the machine.
    groups = {"hadoop.user.group.static.mapping.overrides": f"{SUPERUSER}=supergroup;alice=ml;bob=ops;root=root"}
    if not site.secure:
        return {**groups, "fs.defaultFS": hdfs}
    return {
        **groups,
        "fs.defaultFS": "viewfs://test/",
        "fs.viewfs.mounttable.test.link./user": f"{hdfs}/user",
        "fs.viewfs.mounttable.test.link./tmp": f"{hdfs}/tmp",
        "hadoop.security.authentication": "kerberos",
    }


def _hdfs(site: Site) -> Settings:
    settings: Settings = {"dfs.replication": 1}
    if site.secure:
        settings["dfs.namenode.kerberos.principal"] = principal(SUPERUSER)
    return settings


def _yarn(site: Site) -> Settings:
    settings: Settings = {
        # Under Kerberos, reading a container's log takes native code that Maven does not have.
        "yarn.log-aggregation-enable": not site.secure,
        "yarn.nodemanager.remote-app-log-dir": "/app-logs",
        "yarn.acl.enable": True,
        "yarn.admin.acl": SUPERUSER,
        "yarn.resourcemanager.am.max-attempts": 4,
    }
    for name in site.resource_managers:
        suffix = f".{name}" if site.secure else ""
        settings[f"yarn.resourcemanager.hostname{suffix}"] = HOST
        settings |= {f"yarn.resourcemanager.{key}{suffix}": site.address(name, key) for key in _RM_SERVICES}
    if site.secure:
        settings |= {
            "yarn.resourcemanager.ha.enabled": True,
            "yarn.resourcemanager.ha.rm-ids": ",".join(site.resource_managers),
            "yarn.resourcemanager.ha.automatic-failover.enabled": False,
            "yarn.resourcemanager.cluster-id": "test",
            # As sites write it. A client has to expand it to name the renewer of its tokens.
            "yarn.resourcemanager.principal": principal(SUPERUSER).replace(HOST, "_HOST"),
            "yarn.nodemanager.principal": principal(SUPERUSER),
        }
    return settings


def _daemon_core(site: Site, name: str) -> Settings:
    return {
        "fs.file.impl": "QuickLocalFileSystem",
        "fs.AbstractFileSystem.file.impl": "QuickLocalFileSystem$ForContexts",
        "hadoop.tmp.dir": site.folder / name / "tmp",
        "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
        "ipc.client.connect.retry.interval": 200,
        # Lets a data node do without a privileged port.
        "ignore.secure.ports.for.testing": True,
    }


def _daemon_hdfs(site: Site, name: str) -> Settings:
    settings: Settings = {
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.name.dir": (site.folder / name / "data").as_uri(),
        "dfs.namenode.safemode.extension": 0,
        "dfs.namenode.edits.noeditlogchannelflush": True,
        "dfs.datanode.data.dir": (site.folder / name / "data").as_uri(),
        "dfs.datanode.hostname": HOST,
        "dfs.datanode.address": site.address(DATA_NODE, "data"),
        "dfs.datanode.ipc.address": site.address(DATA_NODE, "ipc"),
        "dfs.datanode.http.address": site.address(DATA_NODE, "web"),
    }
    if name == DATA_NODE or name in site.name_nodes:
        settings["dfs.nameservices"] = ",".join(site.name_nodes)
        for name_node in site.name_nodes:
            settings[f"dfs.namenode.rpc-address.{name_node}"] = site.address(name_node, "rpc")
            settings[f"dfs.namenode.http-address.{name_node}"] = site.address(name_node, "web")
    if name in site.name_nodes:
        settings["dfs.nameservice.id"] = name
    if site.secure:
        settings |= {
            "dfs.block.access.token.enable": True,
            "dfs.namenode.keytab.file": site.keytab(SUPERUSER),
            "dfs.datanode.keytab.file": site.keytab(SUPERUSER),
            "dfs.datanode.kerberos.principal": principal(SUPERUSER),
        }
    return settings


def _daemon_yarn() -> Settings:
    return {
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.scheduler.maximum-allocation-mb": 8192,
        "yarn.scheduler.maximum-allocation-vcores": 8,
    }


def _resource_manager(site: Site, name: str) -> Settings:
    own = {
        "ha.id": name,
        "keytab": site.keytab(SUPERUSER),
        "nodemanagers.heartbeat-interval-ms": 200,
        "recovery.enabled": True,
        "store.class": "org.apache.hadoop.yarn.server.resourcemanager.recovery.FileSystemRMStateStore",
        "fs.state-store.uri": (site.folder / "rm-state").as_uri(),
        "work-preserving-recovery.scheduling-wait-ms": 1000,
    }
    return {
        **{f"yarn.resourcemanager.{key}": value for key, value in own.items()},
        "yarn.nm.liveness-monitor.expiry-interval-ms": 10_000,
        # It runs from the launch, and an ApplicationMaster is slow to start on a busy machine.
        "yarn.am.liveness-monitor.expiry-interval-ms": 120_000,
        # It gives up on a token if its connection is from before the name node's restart.
        "ipc.client.connection.maxidletime": 1000,
        "yarn.node-labels.enabled": True,
        "yarn.node-labels.fs-store.root-dir": (site.folder / name / "labels").as_uri(),
    }


def _node_manager(site: Site, name: str) -> Settings:
    inherited = [f"HADOOP_{part}" for part in ("HOME", "CONF_DIR", "COMMON_HOME", "HDFS_HOME", "YARN_HOME")]
    own = {
        "hostname": HOST,
        "address": site.address(name, "rpc"),
        "localizer.address": site.address(name, "localizer"),
        "webapp.address": site.address(name, "web"),
        "keytab": site.keytab(SUPERUSER),
        "local-dirs": site.folder / name / "local",
        "log-dirs": site.folder / name / "logs",
        "env-whitelist": ",".join([*inherited, "JAVA_HOME", "NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED"]),
        # A PATH on that list would lose to the default of the shell that launches the container.
        "admin-env": f"PATH={node_path(site)}",
        "resource.memory-mb": 32768,
        "resource.cpu-vcores": 32,
        # Otherwise it leaves the killing to cgroups, which it does not have.
        "resource.memory.enforced": False,
        "vmem-check-enabled": False,
        "resource-monitor.interval-ms": 0,
        "container-monitor.interval-ms": 1000,
        "disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
    }
    return {f"yarn.nodemanager.{key}": value for key, value in own.items()}


def _queues() -> Settings:
    settings = {
        "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        "maximum-am-resource-percent": 1,
        "root.queues": "default,batch,private",
        # A queue allows whatever its parent allows, and a space means nobody.
        "root.acl_submit_applications": " ",
        "root.acl_administer_queue": " ",
        f"root.accessible-node-labels.{LABEL}.capacity": 100,
        f"root.default.accessible-node-labels.{LABEL}.capacity": 100,
    }
    for queue, share, users, labels in (
        ("default", 60, "*", LABEL),
        ("batch", 30, "*", " "),
        ("private", 10, "bob", " "),
    ):
        settings |= {
            f"root.{queue}.capacity": share,
            f"root.{queue}.user-limit-factor": 10,
            f"root.{queue}.acl_submit_applications": users,
            f"root.{queue}.accessible-node-labels": labels,
        }
    return {f"yarn.scheduler.capacity.{key}": value for key, value in settings.items()}


def _xml(settings: Settings) -> str:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value).lower() if isinstance(value, bool) else str(value)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")
