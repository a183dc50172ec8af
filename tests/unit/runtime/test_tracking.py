"""Every process here is the test's own."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.conformance.jobs import DEADLINE_S, wait_until
from tfrun.runtime import processes, tracking
from tfrun.runtime.agent.memory_watch import MemoryWatch, oom_counters


@pytest.fixture
def start():
    started = []

    def start(line="exec sleep 600", **how):
        started.append(subprocess.Popen(["/bin/sh", "-c", line], stdout=subprocess.PIPE, env={}, **how))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def joining(group):
    return lambda: os.setpgid(0, group)


def kill(folder, task="worker-1"):
    tracking.kill_recorded(str(folder), task, DEADLINE_S)


def test_a_task_is_killed_with_what_it_started_but_not_with_the_group_that_it_joined(start, tmp_path):
    bystander = start(preexec_fn=joining(0))
    task = start("setsid sleep 600 & echo $!; wait", preexec_fn=joining(bystander.pid))
    other_task = start(preexec_fn=joining(0))
    daemon = int(task.stdout.readline())
    tracking.Record(f"{tmp_path}/worker-1.report").write([task.pid])
    tracking.Record(f"{tmp_path}/worker-10.report").write([other_task.pid])
    kill(tmp_path)

    assert (task.wait(), processes.find(daemon)) == (-signal.SIGKILL, None)
    assert not processes.find(bystander.pid).stopped
    assert not processes.find(other_task.pid).stopped
    kill(tmp_path, "")
    assert (other_task.wait(), bystander.poll(), os.listdir(tmp_path)) == (-signal.SIGKILL, None, [])


@pytest.mark.parametrize(("age_s", "killed"), [(0, True), (3600, False)])
def test_the_group_of_a_dead_leader_is_killed_only_while_its_id_cannot_be_anothers(start, tmp_path, age_s, killed):
    leader = start(preexec_fn=joining(0))
    member = start(preexec_fn=joining(leader.pid))
    tracking.Record(f"{tmp_path}/worker-1").write([leader.pid])
    (path,) = tmp_path.iterdir()
    os.utime(path, (0, path.stat().st_mtime - age_s))
    leader.kill()
    leader.wait()
    kill(tmp_path)

    assert (member.poll() is not None) == killed


@pytest.mark.parametrize("change", ["started", "boot", "format"])
def test_a_pid_that_now_names_another_process_is_left_alone(start, tmp_path, change):
    stranger = start(start_new_session=True)
    tracking.Record(f"{tmp_path}/worker-1").write([stranger.pid])
    (path,) = tmp_path.iterdir()
    other = {"started": {stranger.pid: "1"}, "boot": "an earlier one", "format": 2}
    path.write_text(json.dumps({**json.loads(path.read_text()), change: other[change]}))
    kill(tmp_path)

    assert not processes.find(stranger.pid).stopped


def test_a_fork_server_outlives_the_agent_that_started_it_but_not_the_job(start, tmp_path):
    agent = start("setsid sh -c 'echo $$; exec sleep 600' & wait", start_new_session=True)
    server = int(agent.stdout.readline())
    tracking.record_agent(str(tmp_path), "worker-1", agent.pid)
    tracking.record_shared(str(tmp_path), server)
    kill(tmp_path)
    left = processes.find(server)
    kill(tmp_path, "")

    assert (agent.wait(), left.stopped, processes.find(server)) == (-signal.SIGKILL, False, None)


@pytest.mark.parametrize("pid", [0, 1, -1])
def test_no_signal_goes_to_init_to_the_callers_group_or_to_everyone(monkeypatch, pid):
    sent = []
    monkeypatch.setattr(os, "kill", lambda *call: sent.append(call))

    assert (processes.send_signal(pid, 0), sent) == (False, [])


def test_ps_names_a_process_alike_each_time(start):
    pid = start().pid
    (alone,) = processes.read_ps("-p", str(pid))

    assert alone.started
    assert [each.started for each in processes.read_ps() if each.pid == pid] == [alone.started]


def test_collecting_orphans_leaves_the_status_of_a_subprocess_call():
    code = """if True:
        import os, subprocess
        from tfrun.runtime import processes
        helper, orphan = (subprocess.Popen("exit 3", shell=True, start_new_session=apart) for apart in (False, True))
        for each in (helper, orphan):
            os.waitid(os.P_PID, each.pid, os.WEXITED | os.WNOWAIT)
        print(processes.reap_orphans(but=0), os.path.exists(f"/proc/{orphan.pid}"), helper.wait())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False 3\n"


@pytest.mark.parametrize("is_the_victim", [False, True])
def test_a_memory_kill_is_the_tasks_only_if_the_task_died_of_it(start, monkeypatch, is_the_victim):
    task, kills = start(preexec_fn=joining(0)), [7]
    monkeypatch.setattr("tfrun.runtime.agent.memory_watch.oom_kills", lambda: kills[0])
    usage = MemoryWatch(task.pid)
    usage.sample_oom_kills()
    kills[0] += 1
    if is_the_victim:
        task.kill()
    usage.sample_oom_kills()
    task.kill()
    wait_until(task.poll)

    assert usage.kernel_killed_for_memory() == is_the_victim


@pytest.mark.parametrize(
    ("cgroups", "first"),
    [
        (["0::/user.slice/a.scope"], "/sys/fs/cgroup/user.slice/a.scope/memory.events"),
        (["0::/"], "/sys/fs/cgroup/memory.events"),
        (["4:memory:/yarn/c1", "0::/"], "/sys/fs/cgroup/memory/yarn/c1/memory.oom_control"),
    ],
)
def test_memory_kills_are_counted_in_the_agents_own_cgroup(cgroups, first):
    assert oom_counters(cgroups)[0] == first
