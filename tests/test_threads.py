import os
import subprocess
import sys

import pytest

from carving import __main__ as program
from carving.threads import thread_settings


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


def test_a_host_program_keeps_its_environment():
    code = "import os, carving.api; print(*os.environ)"
    names = subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split()
    assert not {*names} & {*thread_settings({}), "OMP_NUM_THREADS"}
