"""An agent's answers to its supervisor's questions. None holds up the agent's loop."""

from __future__ import annotations

from typing import Callable

from tfrun.core.serialization import to_plain
from tfrun.core.stacks import NOT_RUNNING
from tfrun.runtime.agent import tensorboard_proxy
from tfrun.runtime.agent.stack_reader import StacksOrProblem
from tfrun.runtime.agent.task_process import TaskProcess
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.messages import Answer, Question
from tfrun.runtime.net.wire import Message


def answer(
    question: Question, loop: Loop, process: TaskProcess, board: tuple[int, str], send: Callable[[Answer], None]
) -> None:
    """`board` is the port and the token of the task's TensorBoard, if it is one."""
    request, response = question["body"], {}

    def reply(body: Message) -> None:
        send({"type": "answer", "number": question["number"], "body": body})

    def reply_with_stacks(seen: dict[int | None, StacksOrProblem]) -> None:
        ranks = [{"rank": rank, **_plain(own)} for rank, own in seen.items()]
        reply(_plain(seen[None]) if None in seen else {"ranks": ranks})

    if not (process.running and process.meter):
        reply({"problem": NOT_RUNNING if request["type"] == "stacks" else "its TensorBoard is not running"})
    elif request["type"] == "stacks":
        process.meter.read_stacks(reply_with_stacks)
    else:
        loop.in_thread(
            lambda: response.update(tensorboard_proxy.relay(*board, request)),
            lambda error: reply({"problem": str(error)} if error else response),
        )


def _plain(seen: StacksOrProblem) -> Message:
    return {"problem": seen} if isinstance(seen, str) else {"threads": to_plain(seen)}
