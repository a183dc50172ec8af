"""What `--hold` renders, and what it refuses."""

import contextlib

import pytest

from tests.unit.cli.command import left_behind, tfrun
from tests.unit.config.plans import plan
from tests.unit.files import write
from tests.unit.kubernetes.test_rendering import rendered
from tfrun.backends.kubernetes.supervised.rendering import render
from tfrun.core.errors import CannotHold


def held(image="a:1", **flags):
    objects = render(plan(backend="k8s", script=write("train.py"), hold="5m", image=image, **flags)).details
    return objects.hold, objects.payload.job["run_id"]


def shape(**flags):
    hold, run_id = held(**flags)
    return hold.shape(run_id)


def test_jobs_share_pods_whatever_their_names_and_variables_but_not_with_another_pod():
    assert shape(name="one") == shape(name="two", env="A=b")
    assert len({shape(), shape(memory="3Gi"), shape(secret="keys"), shape(store="pvc://data")}) == 4


def test_every_secret_and_config_map_that_the_pods_read_is_looked_at_for_changes():
    text = """
spec:
  initContainers: [{name: fetch, image: "b:1", envFrom: [{configMapRef: {name: of-init}}]}]
  volumes:
    - {name: plain, configMap: {name: settings}}
    - {name: joined, projected: {sources: [{secret: {name: projected}}]}}
"""
    hold, _ = held(secret=["variables", "files:/keys"], pod_file=write("pod.yaml", text))

    assert hold.sources() == [
        *(("configmaps", name) for name in ("of-init", "settings")),
        *(("secrets", name) for name in ("files", "projected", "variables")),
    ]


def test_a_dry_run_masks_the_holds_secret_too_and_keeps_nothing():
    secrets = [each for each in rendered("--hold", "5m") if each["kind"] == "Secret"]

    assert len(secrets) == 2 and {value for each in secrets for value in each["data"].values()} == {"***"}
    assert left_behind() == []


@pytest.mark.parametrize(
    ("volume", "cleared"),
    [
        ("emptyDir: {}", ["/tmp", "/var/tmp", "/dev/shm"]),
        ("persistentVolumeClaim: {claimName: data}", ["/var/tmp", "/dev/shm"]),
    ],
)
def test_a_claim_in_place_of_tmp_is_never_cleared(volume, cleared):
    container = "{name: tensorflow, volumeMounts: [{name: own, mountPath: /tmp/}]}"
    hold, _ = held(
        pod_file=write("pod.yaml", f"spec: {{containers: [{container}], volumes: [{{name: own, {volume}}}]}}")
    )
    command = hold.objects[0]["spec"]["template"]["spec"]["containers"][0]["command"]

    assert command[command.index("worker=1") + 1 :] == cleared


def test_an_empty_dir_is_cleared_unless_a_sidecar_shares_it():
    text = """
spec:
  volumes: [{name: scratch, emptyDir: {}}, {name: sockets, emptyDir: {}}]
  containers:
    - {name: tensorflow, volumeMounts: [{name: scratch, mountPath: /scratch}, {name: sockets, mountPath: /sockets}]}
    - {name: proxy, image: "b:1", volumeMounts: [{name: sockets, mountPath: /run}]}
"""
    hold, _ = held(pod_file=write("pod.yaml", text))
    command = hold.objects[0]["spec"]["template"]["spec"]["containers"][0]["command"]

    assert command[command.index("worker=1") + 1 :] == ["/tmp", "/var/tmp", "/dev/shm", "/scratch"]


@pytest.mark.parametrize(
    ("image", "policy", "is_refused"),
    [
        ("registry:5000/a", None, True),
        ("a:latest", None, True),
        ("a:1", "Always", True),
        ("a:latest-gpu", None, False),
        ("a:latest", "IfNotPresent", False),
        (f"a@sha256:{'0' * 64}", "Always", False),
    ],
)
def test_an_image_that_each_new_pod_would_pull_anew_is_not_held(image, policy, is_refused):
    text = f"spec: {{containers: [{{name: tensorflow, imagePullPolicy: {policy}}}]}}"
    with pytest.raises(CannotHold, match="pulled anew") if is_refused else contextlib.nullcontext():
        assert held(image, **({"pod_file": write("pod.yaml", text)} if policy else {}))[0].objects


def test_pods_without_agents_cannot_be_held():
    done = tfrun("-b", "k8s", "--dry-run", "--hold", "5m", "--no-agent", write("train.py"))

    assert done.returncode == 2 and "with --no-agent nothing" in done.stderr and "--hold none" in done.stderr
