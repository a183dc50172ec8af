"""A standard parameter server, for `--stock-ps`."""

import json
import os


def main() -> None:
    import tensorflow as tf

    config = json.loads(os.environ["TF_CONFIG"])
    task = config["task"]
    cluster = tf.train.ClusterSpec(config["cluster"])
    tf.distribute.Server(cluster, job_name=task["type"], task_index=task["index"], protocol="grpc").join()


if __name__ == "__main__":
    main()
