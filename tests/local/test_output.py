"""A task's output on its way to a terminal, a pipe and the log."""

import os
import re
import signal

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


def test_a_terminal_gets_a_colour_a_task_and_bars_that_are_redrawn():
    terminal = Terminal("--name", "job", "-e", "WAIT=1", write_script(DRAWS_A_BAR))
    for task in ("worker-0", "worker-1"):
        terminal.wait_for(f"[{task}]\x1b[0m \x1b[1m2/3\x1b[0m ━━━ loss: 0.9")
    job = tfrun.get("job")
    job.cancel(at_once=True)
    shown = terminal.finish(130)

    colours = dict(re.findall(r"\x1b\[(\d+)m\[(worker-\d)\]\x1b\[0m Epoch", shown))
    assert sorted(colours.values()) == ["worker-0", "worker-1"]
    assert shown.rindex("\x1b[J") > shown.rindex("\x1b[?7l"), "the bars were left on the screen"
    assert "\b" not in shown


def test_a_bar_is_cut_to_the_terminals_width():
    terminal = Terminal("--name", "job", "-w", "1", "-e", "WAIT=1", write_script(DRAWS_A_BAR), columns=20)
    terminal.wait_for("\x1b[1m2/3\x1b[0m ━━━ \x1b[0m\n")
    terminal.press_ctrl_c()

    assert "loss" not in terminal.finish(130).partition("Stopping")[0]


def test_a_terminal_is_told_of_an_error_while_its_task_is_slow_to_exit():
    script = write_script("import atexit; atexit.register(hold); raise ValueError('early')")
    terminal = Terminal("--name", "job", "-w", "1", script)
    terminal.wait_for("is stopping after an error")
    os.kill(tfrun.get("job").status().tasks[0].pid, signal.SIGKILL)

    assert terminal.finish(1).count("ValueError: early") == 1


def test_tensorflows_own_information_is_dimmed_on_a_terminal():
    info = "I0000 00:00:1798182091.563081    3915 port.cc:153] oneDNN custom operations are on."
    shown = Terminal("-w", "1", write_script(f"print({info!r}); print('I0000 is mine')")).finish(0)

    assert f" \x1b[2m{info}\x1b[0m\n" in shown
    assert "\x1b[0m I0000 is mine" in shown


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
    assert [steering for steering in ("\x1b[2J", "\x1b[H", "\x1b]", "\x00", "\x07") if steering in shown] == []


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
