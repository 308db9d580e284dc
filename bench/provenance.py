"""What a result was measured with."""

from __future__ import annotations

import subprocess
from functools import cache

from bench.pages import ROOT

_CODE = ("fastfeat", "csrc", "bench/*.py")  # publishing changes the docs and the results


@cache
def provenance() -> dict[str, str]:
    """Return the commit, marked if the code differs from it, and the CPU."""
    from cpuinfo import get_cpu_info  # only the extra `bench` has it

    commit = _git("rev-parse", "--short", "HEAD") or "unknown"
    cpu = get_cpu_info()
    return {
        "commit": f"{commit}-dirty" if _git("status", "--porcelain", *_CODE) else commit,
        "cpu": f"{cpu.get('brand_raw')} (family {cpu.get('family')}, model {cpu.get('model')})",
    }


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    return done.stdout.strip()
