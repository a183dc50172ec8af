"""A task's output on its way to a terminal, a pipe and the log."""

import re

import tfrun
from tests.conformance.jobs import texts, write_script
from tests.local.commands import Terminal, cli

# As Keras draws it: back over the last drawing, then to the start of the line.
DRAWS_A_BAR = """
    print("Epoch 1/1")
    for step in (1, 2):
        print("\\b" * 30 + f"\\r\\x1b[1m{step}/3\\x1b[0m ━━━ loss: 0.9", end="")
    while "WAIT" in os.environ and not told_to_go():
        time.sleep(0.02)
    print("\\b" * 30 + "\\r\\x1b[1m3/3\\x1b[0m ━━━ loss: 0.5")
"""
MISBEHAVES = r"""
    os.write(1, b"\x1b[2J\x1b[Hcleared \x1b]0;a title\x07titled \x1b[31mred\n")
    os.write(1, b"latin-1 caf\xe9, nul \x00, bell \x07\r\n")
    raise ValueError("\x1b[2Jin the message")
"""


def test_a_terminal_gets_a_colour_a_task_and_bars_that_are_redrawn(backend):
    terminal = Terminal("--name", "job", "-e", "WAIT=1", write_script(DRAWS_A_BAR))
    terminal.wait_for("[worker-0] 2/3 ━━━ loss: 0.9")
    terminal.wait_for("[worker-1] 2/3 ━━━ loss: 0.9")
    job = tfrun.get("job")
    job.cancel(at_once=True)
    shown = terminal.finish(130)

    colours = dict(re.findall(r"\x1b\[(\d+)m\[(worker-\d)\]\x1b\[0m Epoch", shown))
    assert sorted(colours.values()) == ["worker-0", "worker-1"]
    assert shown.rindex("\x1b[J") > shown.rindex("\x1b[?7l"), "the bars were left on the screen"
    assert "\b" not in shown


def test_a_pipe_gets_no_colour_and_only_the_last_drawing_of_a_bar():
    result = cli("-w", "1", write_script(DRAWS_A_BAR))

    assert result.stdout == "[worker-0] Epoch 1/1\n[worker-0] 3/3 ━━━ loss: 0.5\n"
    assert "\x1b" not in result.stderr


def test_no_color_is_honoured_on_a_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    shown = Terminal("-w", "1", write_script(DRAWS_A_BAR)).finish(0)

    assert "[worker-0] 3/3 ━━━ loss: 0.5\n" in shown
    assert not re.search(r"\x1b\[[0-9;]*m", shown)


def test_a_task_can_colour_its_lines_but_not_steer_the_terminal():
    shown = Terminal("-w", "1", write_script(MISBEHAVES)).finish(1)

    assert "cleared titled \x1b[31mred\x1b[0m\n" in shown
    assert "ValueError: in the message" in shown
    assert not re.search(r"\x1b(?!\[[0-9;]*m)|[\x00\x07]", shown)


def test_escapes_and_bytes_that_are_not_utf8_become_plain_text_in_a_pipe():
    result = cli("-w", "1", write_script(MISBEHAVES), code=1)

    assert result.stdout == "[worker-0] cleared titled red\n[worker-0] latin-1 caf\\xe9, nul , bell \n"
    for printed in (result.stderr, *(cli(verb).stdout for verb in ("logs", "why", "status"))):
        assert "in the message" in printed
        assert "\x1b" not in printed


def test_output_survives_a_stdout_that_cannot_encode_it(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    assert cli("-w", "1", write_script("os.write(1, 'café'.encode())")).stdout == "[worker-0] caf?\n"


def test_none_of_200_000_lines_is_lost_even_from_a_task_that_is_killed():
    script = write_script(
        "for number in range(100_000): print(number)\nTASK == 'worker-0' and (meet(), crash())\nmeet()"
    )
    shown = cli("--name", "job", "--max-restarts", "0", script, code=1).stdout.splitlines()

    numbers = [str(number) for number in range(100_000)]
    for task in ("worker-0", "worker-1"):
        assert [line.partition(" ")[2] for line in shown if line.startswith(f"[{task}]")] == numbers
        assert texts(tfrun.get("job"), task) == numbers


def test_a_line_of_megabytes_is_split_and_kept_whole():
    lines = cli("-w", "1", write_script("print('é' * 2_000_000)")).stdout.splitlines()

    assert "".join(line.removeprefix("[worker-0] ") for line in lines) == "é" * 2_000_000
