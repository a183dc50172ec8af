"""A TFJob's commands, on this machine."""

from tests.local.commands import cli, cli_json
from tests.unit.tfjob.manifests import pod, saved, tfjob

DIES_ONCE = 'echo "$(GREETING) $TFRUN_ATTEMPT"; test $TFRUN_ATTEMPT = 2 || exit 200'


def test_a_tfjob_restarts_by_its_exit_code_and_can_be_run_again():
    template = pod(command=["sh", "-c", DIES_ONCE], env=[{"name": "GREETING", "value": "hello"}], workingDir="/srv")
    done = cli("-f", saved(tfjob({"Worker": {"restartPolicy": "ExitCode", "template": template}})))
    assert "hello 2" in done.stdout
    assert "Left out: image, workingDir" in done.stderr

    again = cli_json("rerun", "fit", "-e", "GREETING=again")
    assert (again["state"], again["restarts"]) == ("Succeeded", 1)
    assert "again 2" in cli("logs", again["name"]).stdout
