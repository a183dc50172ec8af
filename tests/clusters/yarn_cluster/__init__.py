"""A real YARN and HDFS for tests, on loopback.

python -m tests.clusters.yarn_cluster up
python -m tests.clusters.yarn_cluster enter -- yarn node -list
python -m tests.clusters.yarn_cluster down
"""

from ..k8s_cluster.commands import ClusterError, wait_for
from .cluster import Cluster, SecureCluster
from .containers import Container

__all__ = ["Cluster", "ClusterError", "Container", "SecureCluster", "wait_for"]
