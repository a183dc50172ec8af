"""What a task runs, and what it sees."""

import json
from pathlib import Path

import tfrun
from tests.conformance.jobs import ends, texts, wait_for_line, write_script

AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "$(echo no)",
    "$(HOME)",
    "$$",
    "`no`",
    "a\nb",
    "naïve 学習 🙂",
    "",
    "*",
    "\\",
]


def printed_json(job, task):
    (found,) = (json.loads(text) for text in texts(job, task) if text.startswith("{"))
    return found


def test_every_role_gets_its_variables_and_reaches_its_peers(jobs, backend):
    job = jobs.start(
        """
        print(json.dumps({name: value for name, value in os.environ.items() if name.startswith(("TF", "WORK", "TOT"))}))
        if TASK != "evaluator-0":
            print("met", *sorted(meet()))
            hold()
        """,
        chief=True,
        workers=2,
        ps=1,
        evaluator=True,
    )
    members = ["chief-0", "ps-0", "worker-0", "worker-1"]
    wait_for_line(job, "holding", *members)
    jobs.go(job, "chief-0")
    status = ends(job, "Succeeded")

    assert (status.name, status.backend, status.cause) == (job.name, backend.name, None)
    assert sorted(task.name for task in status.tasks) == sorted([*members, "evaluator-0"])
    cluster = json.loads(printed_json(job, "chief-0")["TF_CONFIG"])["cluster"]
    # With parameter servers, the chief would wait for a listed evaluator to start a server.
    assert {role: len(addresses) for role, addresses in cluster.items()} == {"chief": 1, "worker": 2, "ps": 1}
    assert len({address for addresses in cluster.values() for address in addresses}) == 4
    for task in status.tasks:
        env = printed_json(job, task.name)
        own = {"type": task.role, "index": task.index}
        assert json.loads(env["TF_CONFIG"]) == {"cluster": cluster, "task": own, "environment": "cloud"}
        assert (env["TFRUN_JOB"], env["TFRUN_TASK"], env["TFRUN_ATTEMPT"]) == (job.name, task.name, "1")
        numbers = (str(task.index), "2") if task.role == "worker" else (None, None)
        assert (env.get("WORKER_NUMBER"), env.get("TOT_WORKERS")) == numbers
    for task in members:
        assert " ".join(["met", *(peer for peer in members if peer != task)]) in texts(job, task)


def test_arguments_variables_and_the_project_arrive_untouched(jobs):
    Path("library").mkdir()
    Path("library/shapes.py").write_text("SIDES = 4\n")
    Path("settings.txt").write_text("rate=0.1")
    Path("job.env").write_bytes(b"\xef\xbb\xbf# a comment\r\nexport FROM_FILE='a b'\r\n")
    env = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD)}
    job = jobs.start(
        """
        from library.shapes import SIDES
        env = {name: value for name, value in os.environ.items() if name.startswith(("VALUE_", "FROM_FILE"))}
        print(json.dumps({"args": sys.argv[1:], "env": env, "sides": SIDES, "file": open("settings.txt").read()}))
        print("naïve 学習 🙂")
        """,
        args=[*AWKWARD, "--workers", "9"],
        env=env,
        env_file="job.env",
        workers=1,
    )
    ends(job, "Succeeded")

    assert printed_json(job, "worker-0") == {
        "args": [*AWKWARD, "--workers", "9"],
        "env": {**env, "FROM_FILE": "a b"},
        "sides": 4,
        "file": "rate=0.1",
    }
    assert texts(job)[-1] == "naïve 学習 🙂"


def test_each_role_can_have_its_own_program_and_variables(jobs):
    write_script("print(__name__, __package__, sys.argv[1:], os.environ['WHO'], os.environ['ALL'])", "trainer/task.py")
    Path("trainer/__init__.py").touch()
    job = jobs.submit(
        module="trainer.task",
        args=["--lr", "0.1"],
        env={"WHO": "job", "ALL": "all"},
        roles={
            "chief": tfrun.Role(env={"WHO": "chief"}),
            "worker": tfrun.Role(count=1),
            "evaluator": tfrun.Role(command=["sh", "-c", 'echo "$0 $TFRUN_TASK $WHO"', "a $(shell)"]),
        },
    )
    ends(job, "Succeeded")

    assert texts(job, "chief") == ["__main__ trainer ['--lr', '0.1'] chief all"]
    assert texts(job, "worker") == ["__main__ trainer ['--lr', '0.1'] job all"]
    assert texts(job, "evaluator") == ["a $(shell) evaluator-0 job"]


def test_a_command_gets_cluster_flags_that_agree_with_tf_config(jobs):
    script = write_script(
        """
        print(json.dumps({"args": sys.argv[1:], "cluster": CONFIG["cluster"]}))
        meet()
        """
    )
    job = jobs.submit(command=["python", script, "--own"], workers=2, ps=1, cluster_flags=True)
    for task in ends(job, "Succeeded").tasks:
        seen = printed_json(job, task.name)
        assert seen["args"] == [
            "--own",
            f"--ps_hosts={seen['cluster']['ps'][0]}",
            f"--worker_hosts={','.join(seen['cluster']['worker'])}",
            f"--job_name={task.role}",
            f"--task_index={task.index}",
        ]


def test_inputs_reach_every_task(jobs, tmp_path):
    (tmp_path / "shards/inner").mkdir(parents=True)
    (tmp_path / "shards/inner/part-0.csv").write_text("1,2")
    (tmp_path / "words.txt").write_text("cat")
    job = jobs.start(
        """
        inputs = Path(os.environ["TFRUN_INPUT_DIR"])
        print((inputs / "data/inner/part-0.csv").read_text(), (inputs / "vocabulary").read_text())
        """,
        input={"data": tmp_path / "shards", "vocabulary": tmp_path / "words.txt"},
    )
    ends(job, "Succeeded")

    assert texts(job) == ["1,2 cat"] * 2
