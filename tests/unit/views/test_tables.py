import re

from tfrun.core.status import JobStatus, TaskStatus
from tfrun.views.tables import job_details


def use_columns(*tasks):
    rows = job_details(JobStatus("job", "local", "Running", tasks=tasks)).split("\n\n")[1].splitlines()
    return [re.split(" {2,}", row)[6:] for row in rows]


def task(index, **use):
    return TaskStatus(f"worker-{index}", "worker", index, "Running", **use)


def test_use_is_shown_for_each_task_and_the_peak_for_one_that_has_ended():
    busy = task(0, cpu_cores=3.5, memory_bytes=3 * 2**29, gpu_percent=0.0, gpu_memory_bytes=2**33)
    assert use_columns(busy, task(1, peak_memory_bytes=2**29)) == [
        ["CPU", "MEMORY", "GPU"],
        ["3.50 cores", "1.5 GiB", "0%, 8 GiB"],
        ["-", "peak 512 MiB", "-"],
    ]


def test_what_was_not_measured_has_no_column():
    assert use_columns(task(0, cpu_cores=0.0, memory_bytes=2**20))[0] == ["CPU", "MEMORY"]
    assert use_columns(task(0)) == [[], []]


def test_time_is_split_only_where_it_was_counted():
    counted = JobStatus("job", "local", "Running", duration_s=70, queued_s=60, starting_s=10)
    assert "1m10s (queued 1m, starting 10s, training 0s)\n" in job_details(counted)
    assert "1m10s\n" in job_details(JobStatus("job", "local", "Running", duration_s=70))
