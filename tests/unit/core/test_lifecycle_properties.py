import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unit.core.simulation import Simulation
from tests.unit.core.story import make_job

SHAPES = [
    {"worker": 2},
    {"chief": 1, "worker": 1, "evaluator": 1, "tensorboard": 1},
    {"worker": 3, "ps": 1},
    {"chief": 1, "worker": 2, "ps": 1},
    {"chief": 1, "worker": 1, "ps": 1, "evaluator": 1, "tensorboard": 1},
]
# Events that end a job are rare, so that most runs reach the states behind several restarts.
WEIGHTS = {
    "catch_up": 8,
    "catch_up_without": 8,
    "hear": 14,
    "obey": 10,
    "succeed": 5,
    "finish_and_save_slowly": 3,
    "fail_to_save": 1,
    "tick": 3,
    "wake": 3,
    "place": 2,
    "move": 2,
    "come_back_late_and_elsewhere": 2,
    "hear_stale": 3,
    "restart_driver": 2,
    "cut_off": 1,
    "lose": 3,
    "lose_role": 1,
    "replace_unseen": 1,
    "crash": 3,
    "lose_a_peer": 3,
    "preempt": 3,
    "pause": 2,
    "ask_for_a_restart": 2,
    "abort_at_exit": 2,
    "want_stacks": 1,
    "fall_idle": 1,
    "raise_error": 1,
    "raise_and_linger": 1,
}
RARE = ["cancel", "run_out_of_memory", "keep_asking_for_restarts"]
EVENTS = [event for event, weight in WEIGHTS.items() for _ in range(3 * weight)] + RARE

jobs = st.builds(
    make_job,
    st.sampled_from(SHAPES),
    retry_errors=st.booleans(),
    max_restarts=st.sampled_from([6, 2, 0]),
    max_free_restarts=st.sampled_from([100, 3]),
    timeout_s=st.sampled_from([None, 250]),
    hang_timeout_s=st.sampled_from([None, 60]),
    start_timeout_s=st.sampled_from([1800, 30, None]),
)


HISTORIES = int(os.environ.get("HISTORIES", 1200))


@settings(
    max_examples=HISTORIES, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(jobs, st.randoms(use_true_random=True), st.integers(0, 120))
def test_any_history_ends_once_within_budget_and_leaves_nothing_running(job, random, length):
    world, tasks = Simulation(job), list(job.tasks)
    for _ in range(length):
        event, task = random.choice(EVENTS), random.choice(tasks)
        print(f"{world.now:.1f} {event} {task}")
        getattr(world, event)(task)
        # Several things can happen between two looks.
        if random.random() < 0.8:
            world.look()
    world.look()
    world.finish(starved=random.choice([None, None, *tasks]) if job.policy.start_timeout_s else None)

    ended = world.ledger
    world.restart_driver(None)
    world.cancelled, world.now = True, world.now + 1e6
    world.look()
    assert world.ledger == ended
    assert world.desired.wake_at is None
    assert not any(order.needs_machine for order in world.desired.orders.values())
