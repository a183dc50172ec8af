from tfrun.core.usage import Series, UsageHistory
from tfrun.web.plots import plots


def test_a_line_breaks_where_its_task_did_not_run_and_unmeasured_plots_are_left_out():
    series = Series("worker-0", (0.0, 1.0, None, 2.0), (None, None, None, 3 * 2**20), (), ())

    cpu, memory = plots(UsageHistory((10.0, 20.0, 30.0, 40.0), (series,)))

    assert (cpu.top, cpu.span, cpu.lines) == ("2 cores", "30s", [("worker-0", "M0.0,140.0 200.0,70.0h0M600.0,0.0h0")])
    assert (memory.top, memory.lines) == ("4 MiB", [("worker-0", "M600.0,35.0h0")])
