import json

from tfrun.core.log import LogLine, LogReader

LABELS = {"time": 1.5, "task": "worker-1", "attempt": 2, "stream": "stdout"}


def batch(first, text, source="agent-a"):
    entry = {"type": "lines", **LABELS, "source": source, "first": first, "count": text.count("\n"), "text": text}
    return json.dumps(entry).encode()


def texts(*raw):
    return [text for entry in LogReader().read(raw) for text in entry.texts]


def test_lines_carry_their_labels_and_blank_ones_are_kept():
    [entry] = LogReader().read([batch(1, "a\n\n")])
    assert list(entry.lines()) == [LogLine(1.5, "worker-1", "worker", 1, 2, "stdout", text) for text in ("a", "")]


def test_batches_recorded_twice_are_read_once():
    first, second = batch(1, "a\nb\n"), batch(3, "c\n")
    assert texts(first, second, first, second, batch(4, "d\n")) == ["a", "b", "c", "d"]


def test_gaps_are_named():
    assert texts(batch(2, "b\n"), batch(6, "f\n")) == [
        "[tfrun: 1 line missing here]",
        "b",
        "[tfrun: 3 lines missing here]",
        "f",
    ]


def test_half_written_batch_becomes_a_gap():
    assert texts(batch(1, "a\n"), batch(2, "b\nc\n")[:50], b"", batch(4, "d\n")) == [
        "a",
        "[tfrun: 2 lines missing here]",
        "d",
    ]


def test_replacement_agent_numbers_its_lines_afresh():
    assert texts(batch(1, "a\n"), batch(1, "b\n", source="agent-b")) == ["a", "b"]


def test_unknown_entries_and_garbage_are_passed_over():
    assert texts(b'{"type":"header","format":1}', b"\xff\x00", b"[1]", b"12", batch(1, "a\n")) == ["a"]


def test_only_a_newline_ends_a_line():
    assert texts(batch(1, "a\x0cb\u2028c\n")) == ["a\x0cb\u2028c"]


def test_notices_and_progress_take_no_numbers():
    notice = json.dumps({"type": "notice", "time": 1, "text": "Restarting"}).encode()
    progress = json.dumps({"type": "progress", **LABELS, "text": "3/9"}).encode()
    assert texts(batch(1, "a\n"), notice, progress, batch(2, "b\n")) == ["a", "Restarting", "3/9", "b"]
