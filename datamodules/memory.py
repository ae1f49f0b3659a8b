"""How much memory this process may still use."""

from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The machine's free memory, or the limit of a container or Slurm job if that is lower."""
    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> list[int]:
    membership = Path("/proc/self/cgroup")
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        for ancestor in [Path(group), *Path(group).parents]:
            file = CGROUPS / controller / ancestor.relative_to("/") / name
            if file.is_file() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return limits
