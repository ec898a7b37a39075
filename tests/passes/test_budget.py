"""The default budget, on a made-up machine of 64 cores and 100 GB."""

import os
from types import SimpleNamespace

import psutil
import pytest

from tramscan import machine
from tramscan.passes.budget import make_budget

GB = 10**9
V1 = "4:memory:/queue/job\n3:cpu,cpuacct:/queue/job\n2:pids:/other\n"
V2 = "0::/queue/job\n"


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=96 << 20))
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "threads", "free"),
    [
        ({}, 64, 100),
        ({"own": V2, "queue/job/cpu.max": "max 100000", "queue/job/memory.max": "max"}, 64, 100),
        (
            {
                "own": V2,
                "queue/cpu.max": "250000 100000",
                "queue/job/memory.max": 8 * GB,
                "queue/job/memory.current": 7 * GB,
                "queue/job/memory.stat": f"anon {4 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
            },
            3,
            4,
        ),
        (
            {
                "own": V1,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/queue/job/cpu.cfs_quota_us": 200000,
                "cpu/queue/job/cpu.cfs_period_us": 100000,
                "memory/other/memory.limit_in_bytes": GB,
                "memory/queue/memory.limit_in_bytes": 8 * GB,
                "memory/queue/memory.usage_in_bytes": 7 * GB,
                "memory/queue/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
            },
            2,
            2,
        ),
    ],
    ids=["no groups", "no limits", "version 2", "version 1"],
)
def test_control_groups_bound_the_budget(groups, files, threads, free):
    for name, content in files.items():
        (groups / name).parent.mkdir(parents=True, exist_ok=True)
        (groups / name).write_text(f"{content}\n")
    budget = make_budget()
    assert (budget.threads, budget.memory) == (threads, free * GB // 2)


@pytest.mark.usefixtures("groups")
@pytest.mark.parametrize(
    "settings",
    [
        {"CPUS_PER_TASK": 4, "CPUS_ON_NODE": 8, "MEM_PER_NODE": 4096},
        {"CPUS_ON_NODE": 4, "MEM_PER_CPU": 1024},
    ],
)
def test_slurm_bounds_the_budget(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    budget = make_budget()
    assert (budget.threads, budget.memory) == (4, 2000 << 20)
