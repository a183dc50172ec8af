from pathlib import Path

import tfrun
from tests.conformance.jobs import ends
from tests.local.commands import cli, cli_json

SAVES = "(OUTPUTS / 'weights').touch()"


def names():
    return {job.name for job in tfrun.jobs(backend="local")}


def test_prune_takes_ended_jobs_and_spares_outputs_unless_told(jobs):
    ends(jobs.start("sys.exit(3)", name="failed", workers=1), "Failed")
    ends(jobs.start(SAVES, name="trained", workers=1), "Succeeded")
    ends(jobs.start(SAVES, name="stored", workers=1, store="store"), "Succeeded")
    live = jobs.start("hold()", name="live", workers=1)

    assert cli("prune").stdout == "No job on this machine ended more than 30d ago.\n"
    assert cli("prune", "--older-than", "0", "--with-outputs", "--dry-run").stdout.count("Would remove") == 3
    assert len(names()) == 4

    pruned = cli_json("prune", "--older-than", "0")
    assert (pruned["removed"], pruned["kept"]) == (["failed"], ["trained", "stored"])
    assert Path("store/stored/outputs/weights").exists()

    assert cli_json("prune", "--older-than", "0", "--with-outputs")["removed"] == ["trained", "stored"]
    assert names() == {"live"}
    assert not live.status().ended


def test_an_age_needs_a_unit():
    assert "Write it like 7d" in cli("prune", "--older-than", "7", code=2).stderr
    assert "--older-than: 'old' is not a duration" in cli("prune", "--older-than", "old", code=2).stderr
