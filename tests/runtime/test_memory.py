import weakref

import pytest
import torch

from lamina.runtime import memory

GIB = 2**30


def spare_gib(monkeypatch, root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    monkeypatch.setattr(memory, "PROC", root / "proc")
    monkeypatch.setattr(memory, "CGROUPS", root / "groups")
    monkeypatch.setattr(memory, "_installed_bytes", lambda: 100 * GIB)
    return memory.spare_bytes() / GIB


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
        {"proc/meminfo": f"MemTotal: 99999999 kB\nMemAvailable:   {8 * 2**20} kB\n"},
        {
            "proc/self/limits": f"Max processes 5 5\nMax address space  {12 * GIB}  unlimited\n",
            "proc/self/status": f"VmPeak:\t1 kB\nVmSize:\t{4 * 2**20} kB\n",
        },
    ],
    ids=["Slurm", "Docker", "busy", "ulimit"],
)
def test_the_tightest_limit_counts(monkeypatch, tmp_path, files):
    assert 7 < spare_gib(monkeypatch, tmp_path, files) <= 8


def test_free_memory_changes_nothing_while_there_is_enough(monkeypatch, tmp_path):
    idle, in_use = ({"proc/meminfo": f"MemAvailable: {n * 2**20} kB"} for n in (99, 85))
    assert spare_gib(monkeypatch, tmp_path, idle) == spare_gib(monkeypatch, tmp_path, in_use)


def test_what_a_backward_pass_needs_is_counted_and_not_kept():
    weight, alive = torch.ones(100, 100, requires_grad=True), []

    def forward():
        maps = torch.ones(5, 100)
        for _ in range(3):
            maps = (maps @ weight).relu()
            alive.append(weakref.ref(maps.untyped_storage()))
        assert [storage() is not None for storage in alive] == [False, False, True]

    # The input and three activations, each of 500 floats; two operations share the inner ones.
    assert memory.saved_bytes(forward, [weight]) == 4 * 500 * 4
