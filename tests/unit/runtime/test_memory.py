"""Adding up the memory of processes that share it, from a simulated /proc that changes while it is read."""

import pytest

from tests.unit.runtime.simulated import Simulation
from tfrun.runtime import processes
from tfrun.runtime.agent.memory_watch import MemoryWatch
from tfrun.runtime.agent.meter import Meter

MIB = 2**20
PARENT, CHILDREN = 10, range(11, 19)


class Family:
    """A parent and its children, which share 300 MiB. One child exits after each of the readings `exits_after`."""

    def __init__(self, monkeypatch, exits_after=(), own_mib=0, is_vfork=False):
        self._alive, self._readings = [PARENT, *CHILDREN], 0
        self._exits_after, self._own_mib, self._is_vfork = exits_after, own_mib, is_vfork
        monkeypatch.setattr(processes, "_LINUX", True)
        monkeypatch.setattr(processes, "_read", self._read)
        monkeypatch.setattr(processes, "find", self._find)
        monkeypatch.setattr(processes, "descendants", lambda group: [self._find(pid) for pid in self._alive])

    def _find(self, pid):
        resident = (300 + self._own_mib) * MIB
        return (
            processes.Process(pid, 1 if pid == PARENT else PARENT, PARENT, 0, resident) if pid in self._alive else None
        )

    def _read(self, path):
        pid, name = path.split("/")[2], path.split("/")[-1]
        if not pid.isdigit() or int(pid) not in self._alive:
            return b""
        if name == "statm":
            return b"90000 77000 %d" % (900 if self._is_vfork or int(pid) == PARENT else 200)
        if name != "smaps_rollup":
            return b""
        share_kib = 300 * 1024 // (1 if self._is_vfork else len(self._alive)) + self._own_mib * 1024
        self._readings += 1
        if self._readings in self._exits_after and len(self._alive) > 1:
            del self._alive[1]
        return b"[rollup]\nPss_Anon: %d kB\nPss_Shmem: 0 kB\n" % share_kib


SHARING = pytest.mark.parametrize(
    "how",
    [{"exits_after": [1]}, {"exits_after": range(2, 99)}, {"is_vfork": True}],
    ids=["exits before it is read", "each exits once it is read", "vfork"],
)


@SHARING
def test_shared_memory_is_not_counted_twice_against_the_limit(monkeypatch, how):
    Family(monkeypatch, **how)
    assert not MemoryWatch(PARENT).over(301 * MIB)


@SHARING
def test_shared_memory_is_not_counted_twice_in_the_peak(monkeypatch, tmp_path, how):
    Family(monkeypatch, **how)
    with Simulation(tmp_path) as simulation:
        assignment = {"framework": "tensorflow", "idle_limit_s": None, "gpus": None}
        meter = Meter(simulation.new_loop(), PARENT, str(tmp_path), {}, assignment)
        simulation.now += 1
        meter.look()
    assert 0 < meter.use["peak_memory_bytes"] <= 300 * MIB


@pytest.mark.parametrize(
    "how", [{"own_mib": 20}, {"own_mib": 40, "exits_after": [1, 5]}, {"own_mib": 101, "is_vfork": True}]
)
def test_a_real_overrun_is_found_at_the_first_check(monkeypatch, how):
    Family(monkeypatch, **how)
    assert MemoryWatch(PARENT).over(400 * MIB)
