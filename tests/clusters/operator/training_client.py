"""A user of Kubeflow's Python client. It runs in the client's own environment, and prints what it saw as JSON."""

import json
import sys
from importlib import metadata

from kubeflow.training import TrainingClient


def train():
    import json
    import os

    print("trained as", json.loads(os.environ["TF_CONFIG"])["task"]["type"])


namespace, image = sys.argv[1:]
client = TrainingClient(namespace=namespace, job_kind="TFJob")
client.create_job(name="from-python", train_func=train, base_image=image, num_chief_replicas=1, num_workers=1)
job = client.wait_for_job_conditions("from-python", polling_interval=1, wait_timeout=120)
logs, events = client.get_job_logs("from-python", verbose=True)
seen = {
    "version": metadata.version("kubeflow-training"),
    "succeeded": client.is_job_succeeded("from-python"),
    "chiefs": job.status.replica_statuses["Chief"].succeeded,
    "pods": sorted(client.get_job_pod_names("from-python")),
    "logs": logs,
    "events": events,
    "listed": sorted(each.metadata.name for each in client.list_jobs()),
}
client.delete_job("from-python")
print(json.dumps(seen))
