"""containerd, the kubelet, kube-proxy and CoreDNS."""

from . import cgroups, pki
from .commands import kubectl, listens, run, write
from .images import PAUSE_IMAGE, REGISTRY_HOSTS, SNAPSHOT_ROOT
from .layout import BRIDGE, CONTAINERD_SOCKET, DEBIAN, HOST_ADDRESS, NODE_NAME, POD_RANGE, STATE
from .sandbox import start_daemon


def start_containerd() -> None:
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        # Lets a pod reach itself through a Service.
        "hairpinMode": True,
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": POD_RANGE, "gateway": HOST_ADDRESS}]],
            "routes": [{"dst": "0.0.0.0/0", "gw": HOST_ADDRESS}],
        },
    }
    write(STATE / "cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    config = f"""
version = 2
root = "{SNAPSHOT_ROOT}"
state = "/run/containerd"
# It would create /opt/containerd on the machine.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{CONTAINERD_SOCKET}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
# No pod may be safer from the OOM killer than the machine's own processes.
restrict_oom_score_adj = true
# It would load a profile into the machine's kernel.
disable_apparmor = true
cni = {{ bin_dir = "{DEBIAN}/usr/lib/cni", conf_dir = "{STATE}/cni" }}
registry = {{ config_path = "{REGISTRY_HOSTS}" }}
"""
    start_daemon(
        "containerd",
        ["containerd", "--config", write(STATE / "containerd.toml", config)],
        ready=lambda: CONTAINERD_SOCKET.exists() and run("ctr", "--address", CONTAINERD_SOCKET, "version"),
    )


def start_kubelet() -> None:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "address": HOST_ADDRESS,
        "healthzPort": 0,
        "tlsCertFile": str(pki.SERVER_CERT),
        "tlsPrivateKeyFile": str(pki.SERVER_KEY),
        "authentication": {"x509": {"clientCAFile": str(pki.CA_CERT)}},
        "clusterDNS": [HOST_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(STATE / "volume-plugins"),
        # The default is five pulls a second, and every start of an untagged image is one.
        "registryPullQPS": 0,
        # From here on: leave the machine alone.
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{cgroups.PODS}",
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        # Fails rather than writes, should it ever want a sysctl that init has not covered.
        "protectKernelDefaults": True,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }
    login = pki.kubeconfig(STATE / "kubelet.kubeconfig", f"system:node:{NODE_NAME}", "system:nodes")
    argv = [
        "kubelet",
        f"--config={write(STATE / 'kubelet.json', config)}",
        f"--kubeconfig={login}",
        f"--node-ip={HOST_ADDRESS}",
    ]
    # A node is tainted from its registration until the controller manager has seen it ready.
    state = "--output=jsonpath={.status.conditions[?(@.type=='Ready')].status}{.spec.taints}"
    start_daemon("kubelet", argv, ready=lambda: kubectl("get", "node", NODE_NAME, state) == "True")


def start_proxy() -> None:
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(pki.daemon_kubeconfig("kube-proxy"))},
        "mode": "iptables",
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        # Zero leaves each as it is. The table's size is the whole machine's.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    start_daemon(
        "kube-proxy",
        ["kube-proxy", f"--config={write(STATE / 'kube-proxy.json', config)}"],
        ready=lambda: listens(HOST_ADDRESS, 10256),
    )


def start_dns() -> None:
    # No cache, so a new pod's name is known at once. Every name outside the cluster does not exist.
    corefile = f"""
cluster.local in-addr.arpa {{
    bind {HOST_ADDRESS}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {pki.daemon_kubeconfig("coredns")} tfrun-test
        pods insecure
        ttl 1
    }}
}}
. {{
    bind {HOST_ADDRESS}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""
    argv = ["coredns", "-conf", write(STATE / "Corefile", corefile)]
    start_daemon("coredns", argv, ready=lambda: listens(HOST_ADDRESS, 53))
