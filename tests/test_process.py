import os
import subprocess
import sys
import threading

import pytest

from carving import __main__ as program
from carving import cores, process
from carving.cores import Usage
from carving.process import thread_settings


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, "2"),
        ("0::/", {"cpu.max": "800000 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "50000 100000"}, "1"),
        ("4:cpu:/elsewhere", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "3"),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_container_gets_a_thread_for_each_core_of_its_quota(groups, files, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert thread_settings({}, tmp_path).get("OMP_NUM_THREADS") == threads
    assert "OMP_NUM_THREADS" not in thread_settings({"OMP_NUM_THREADS": "5"}, tmp_path)


def test_the_users_own_way_of_waiting_wins(tmp_path):
    assert thread_settings({"OMP_WAIT_POLICY": "active", "OPENBLAS_THREAD_TIMEOUT": "28"}, tmp_path) == {}


def test_the_program_has_its_settings_before_a_command_runs(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(program.cli, "main", lambda: dict(os.environ))
    assert program.main() == thread_settings({}) != {}


@pytest.mark.parametrize(
    ("idle", "ours", "used", "expected"),
    [
        ([0.1, 0.4], 1.4, {0, 1}, {0, 1}),  # alone
        ([0, 0], 1.3, {0, 1}, {1}),  # beside another
        ([0, 0], 1, {1}, {1}),
        ([1, 0], 1, {1}, {0, 1}),  # which has ended
        ([1, 0], 0.4, {1}, {0, 1}),  # or is on the same core
        ([0, 0], 0.2, {0, 1}, {1}),  # beside many
        ([0.4, 0.2, 0, 0.4], 2, {0, 1, 2, 3}, {0, 1, 3}),
    ],
)
def test_it_keeps_to_the_free_cores(idle, ours, used, expected):
    before, after = Usage(0, dict.fromkeys(range(len(idle)), 0), 0), Usage(1, dict(enumerate(idle)), ours)
    assert cores.cores_to_use(before, after, used, current=1) == expected


def test_only_the_childs_cores_change(monkeypatch):
    own = os.sched_getaffinity(0)
    monkeypatch.setattr(cores, "LOOK_SECONDS", 0)
    monkeypatch.setattr(cores, "cores_to_use", lambda before, after, used, current: {current})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        keeper = cores.CoreKeeper(child.pid)
        keeper.look()
        assert os.sched_getaffinity(child.pid) == own
        keeper.look()
        assert len(os.sched_getaffinity(child.pid) & own) == 1
    keeper.look()  # it has ended
    assert os.sched_getaffinity(0) == own


def test_a_host_program_keeps_its_environment():
    code = "import os, carving.api; print(*os.environ)"
    names = subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split()
    assert not {*names} & {*thread_settings({}), "OMP_NUM_THREADS"}


@pytest.mark.parametrize("is_ours", [False, True])
def test_only_our_own_process_is_moved_and_it_gets_its_cores_back(is_ours, monkeypatch):
    every, has_looked = os.sched_getaffinity(0), threading.Event()
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(process, "is_ours", is_ours)
    monkeypatch.setattr(cores, "LOOK_SECONDS", 0.01)

    def first_core(before, after, used, current):
        if used == {min(every)}:
            has_looked.set()
        return {min(every)}

    monkeypatch.setattr(cores, "cores_to_use", first_core)
    with cores.on_free_cores():
        assert has_looked.wait(20 if is_ours else 0.1) == is_ours
        assert os.sched_getaffinity(0) == ({min(every)} if is_ours else every)
    assert os.sched_getaffinity(0) == every
