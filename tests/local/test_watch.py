"""`--watch`."""

import signal
import subprocess
from pathlib import Path

import tfrun
from tests.conformance.jobs import wait_until
from tests.local.commands import cli


def test_each_save_stops_the_job_and_starts_another_and_a_mistake_does_not_end_it(backend, tmp_path):
    script = "import time, words; open('written.yaml', 'w').write(str(time.time())); print(words.SAID); time.sleep({})"
    Path("train.py").write_text(script.format(600))
    Path("words.py").write_text("SAID = 'first'")
    log = tmp_path / "log"

    def shows(text):
        wait_until(log.read_text, lambda said: text in said)

    with log.open("w") as out, subprocess.Popen(["tfrun", "--watch", "train.py"], stdout=out, stderr=out) as client:
        try:
            shows("] first")
            Path("words.py").write_text("SAID = 'second'")
            shows("] second")
            Path("train.py").write_text("def (")
            shows("Waiting for a save")
            Path("train.py").write_text(script.format(601) + "; ")
            wait_until(log.read_text, lambda said: said.count("] second") == 2)
        finally:
            client.send_signal(signal.SIGINT)

    assert client.returncode == 130 and "words.py was saved" in log.read_text()
    assert [job.state for job in tfrun.jobs() if job.state != "Failed"] == ["Cancelled"] * 3
    assert "Released what" in cli("release").stdout
