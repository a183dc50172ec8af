import json

from tests.unit.operator.world import World, job
from tests.unit.tfjob.manifests import pod


def test_references_to_a_sole_container_follow_its_new_name():
    source = {"resourceFieldRef": {"containerName": "trainer", "resource": "limits.memory"}}
    template = pod(name="trainer", env=[{"name": "MEMORY", "valueFrom": source}])
    files = {"downwardAPI": {"items": [{"path": "memory", **source}]}}
    template["spec"]["volumes"] = [{"name": "own", **files}, {"name": "all", "projected": {"sources": [files]}}]
    notes = {
        "kubectl.kubernetes.io/default-container": "trainer",
        "container.apparmor.security.beta.kubernetes.io/trainer": "unconfined",
    }
    world = World(job({"Worker": {"template": {**template, "metadata": {"annotations": notes}}}})).settle()

    made = json.dumps(world.pods["worker-0"])
    assert "trainer" not in made and made.count('"containerName": "tensorflow"') == 3
