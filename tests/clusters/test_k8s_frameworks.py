"""PyTorch and JAX in pods, in an image of the tests' own environment for them."""

import os
import subprocess

import pytest

from tests.clusters.k8s_cluster import images
from tests.clusters.k8s_cluster.layout import LAYERS, STATE
from tests.conformance.jobs import copy_example, ends, texts
from tests.framework_environment import FOLDER, framework_python
from tests.frameworks.compilation import assert_all_or_none_find_the_compiled_step
from tests.frameworks.libraries import assert_launcher_joins_two_workers
from tests.frameworks.survival import assert_survives_five_kills
from tests.unit.files import write

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]


@pytest.fixture
def image(backend):
    name, layer, added = "tfrun.test/frameworks:1", LAYERS / "frameworks", STATE / "frameworks-image"
    if not added.exists():
        framework_python()
        subprocess.run(["rm", "-rf", layer], check=True)
        (layer / "opt").mkdir(parents=True)
        subprocess.run(["cp", "--archive", "--link", FOLDER, layer / "opt/frameworks"], check=True)
        subprocess.run(["chmod", "-R", "a+rX", layer], check=True)
        path, *others = images.SHELL["Env"]
        variables = [path.replace("=", f"=/opt/frameworks/bin{os.pathsep}"), *others]
        images.add([name], ["shell", "python", "frameworks"], {**images.SHELL, "Env": variables})
        images.mount("frameworks", layer)
        added.touch()
    return name


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.thorough(cases=["jax"])
def test_a_job_killed_five_times_ends_with_the_weights_of_one_left_alone(jobs, backend, image, framework):
    assert_survives_five_kills(jobs, backend, framework, image=image)


@pytest.mark.parametrize(("framework", "procs"), [("jax", 1), ("pytorch", 2)], ids=["jax", "pytorch"])
@pytest.mark.thorough(cases=["pytorch"])
def test_an_example_trains_across_pods(jobs, image, framework, procs):
    job = jobs.submit(
        script=copy_example(f"circle_{framework}.py"), args=["--epochs", 2], image=image, workers=2, procs=procs
    )
    ends(job, "Succeeded")

    assert sum("epoch 2/2" in text for text in texts(job)) == 2 * procs


def test_jax_keeps_what_it_compiled_across_a_restart_in_all_pods_or_none(jobs, image):
    assert_all_or_none_find_the_compiled_step(jobs, image=image)


@pytest.mark.thorough
def test_a_launcher_joins_the_other_pod(jobs, image):
    assert_launcher_joins_two_workers(jobs, "accelerate's module", "/opt/frameworks/bin/python", image=image)


@pytest.mark.parametrize("first", ["$MASTER_ADDR", "localhost"])
@pytest.mark.thorough
def test_a_c10d_rendezvous_joins_the_other_pod_whatever_the_first_calls_itself(jobs, image, first):
    write(
        "train.py",
        "import torch.distributed as d\nd.init_process_group('gloo')\nd.barrier()\nprint(d.get_world_size())",
    )
    host = f'$([ "$NODE_RANK" = 0 ] && echo {first} || echo $MASTER_ADDR)'
    launch = f"python -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint {host}:$MASTER_PORT train.py"
    job = jobs.submit(command=["sh", "-c", launch], image=image, workers=2)
    ends(job, "Succeeded")

    assert texts(job).count("2") == 2
