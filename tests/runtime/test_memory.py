import weakref
from types import SimpleNamespace

import pytest
import torch

from lamina.runtime import machine
from lamina.runtime.hardware import saved_bytes

GIB = 2**30


def spare_gib(monkeypatch, root, files, free_gib=100):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    monkeypatch.setattr(machine, "PROC", root / "proc")
    monkeypatch.setattr(machine, "CGROUPS", root / "groups")
    memory = SimpleNamespace(total=100 * GIB, available=free_gib * GIB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    return machine.spare_bytes() / GIB


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "groups/job/memory.max": 10 * GIB,
            "groups/job/step/memory.max": "max",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/seen/from/the/host\n",
            "groups/memory/memory.limit_in_bytes": 10 * GIB,
        },
        {
            "proc/self/limits": f"Max processes 5 5\nMax address space  {12 * GIB}  unlimited\n",
            "proc/self/status": f"VmPeak:\t1 kB\nVmSize:\t{4 * 2**20} kB\n",
        },
    ],
    ids=["Slurm", "Docker", "ulimit"],
)
def test_the_tightest_limit_counts(monkeypatch, tmp_path, files):
    assert 7 < spare_gib(monkeypatch, tmp_path, files) <= 8


def test_free_memory_changes_nothing_while_there_is_enough(monkeypatch, tmp_path):
    idle, in_use, full = (spare_gib(monkeypatch, tmp_path, {}, free) for free in (99, 85, 8))
    assert idle == in_use and full == 8


def test_memory_and_cores_are_known_without_what_windows_lacks(monkeypatch, tmp_path):
    monkeypatch.delattr("os.sysconf")
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 12 if logical else 6)
    assert 79 < spare_gib(monkeypatch, tmp_path, {}) < 80
    assert machine.cores() == 6


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/job\n", "groups/job/cpu.max": "250000 100000"},
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/\n",
            "groups/cpu/cpu.cfs_quota_us": 300000,
            "groups/cpu/cpu.cfs_period_us": 100000,
        },
    ],
)
def test_a_container_s_quota_limits_the_cores(monkeypatch, tmp_path, files):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    spare_gib(monkeypatch, tmp_path, files)
    assert machine.cores() == 3


def test_what_a_backward_pass_needs_is_counted_and_not_kept():
    weight, alive = torch.ones(100, 100, requires_grad=True), []

    def forward():
        maps = torch.ones(5, 100)
        for _ in range(3):
            maps = (maps @ weight).relu()
            alive.append(weakref.ref(maps.untyped_storage()))
        assert [storage() is not None for storage in alive] == [False, False, True]

    # The input and three activations, each of 500 floats; two operations share the inner ones.
    assert saved_bytes(forward, [weight]) == 4 * 500 * 4
