"""A rerun's code is restored to a folder of tfrun's, but the job is still one of the user's project."""

import os

import pytest

import tfrun
from tests.conformance.jobs import ends, texts, write_script
from tests.local.commands import cli, cli_json

pytestmark = pytest.mark.thorough


def rerun(job, *flags):
    again = tfrun.get(cli("rerun", "-d", job.name, *flags).stdout.strip())
    assert ends(again, "Succeeded").project == os.getcwd()
    return again


def test_a_rerun_can_itself_run_again_with_the_current_code(jobs):
    first = jobs.start("print('submitted')", workers=1)
    ends(first, "Succeeded")
    write_script("print('edited')")

    second = rerun(first)
    third = rerun(second)
    assert [texts(job) for job in (second, third, rerun(third, "--current-code"))] == [["submitted"]] * 2 + [["edited"]]


def test_a_rerun_that_is_given_a_project_belongs_to_that(jobs):
    first = jobs.submit(command=["true"], workers=1)
    ends(first, "Succeeded")
    os.mkdir("other")
    again = tfrun.get(cli("rerun", "-d", first.name, "--project", "other").stdout.strip())

    assert ends(again, "Succeeded").project == os.path.abspath("other")


@pytest.mark.holds
def test_release_ends_what_a_rerun_holds(jobs):
    first = jobs.start("pass", workers=1, hold="2m")
    ends(first, "Succeeded")
    again = rerun(first)

    assert cli_json("release") == {"released": [again.name]}
