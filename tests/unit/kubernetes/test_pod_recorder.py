from tfrun.backends.kubernetes.pod import layout, recorder
from tfrun.core.log import LogReader


def batch(source, number):
    labels = {"source": source, "task": "worker-0", "attempt": 1, "stream": "stdout"}
    return {"type": "lines", "time": 0, "text": f"{source} {number}\n", "first": number, "count": 1, **labels}


def start(record_id, taking_over):
    return recorder.PodRecorder(record_id, None, taking_over, conclude=lambda status: status)


def test_a_supervisor_that_restarts_in_its_pod_prints_every_line_once(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.setattr(layout, "RECORD_DIR", str(tmp_path))
    first = start("one", taking_over=False)
    first.append(batch("gone", 1))
    first.append(batch("alive", 1))
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"type":"li')
    start("two", taking_over=True).append(batch("alive", 2))
    capsysbinary.readouterr()

    third = start("three", taking_over=True)
    for number in (1, 2, 3):
        third.append(batch("alive", number))
    printed = capsysbinary.readouterr().out

    texts = [entry.text for entry in LogReader().read(printed.splitlines())]
    assert texts == ["gone 1\n", "alive 1\n", "alive 2\n", "alive 3\n"]
    assert printed.count(b"alive 1") == 1
