"""Times the commands that read a trace beside `analyze`, on the benchmark trace."""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

TRACE = "dial9-traces/2026-06-15_50cc786_annotations-rusage.bin.gz"
ROUNDS = 11
MAX_RATIO = 2.0
MESON_SKIP = 77

# A command's arguments, and whether most of its time goes to writing many megabytes.
COMMANDS = [
    ("rank", False),
    ("rank --by location", False),
    ("flamegraph", False),
    ("flamegraph --off-cpu --span query_metric --min-poll 0.1", False),
    ("slice --relative --start 2s --end 2.1s -o -", False),
    ("export --format pprof", False),
    ("export --format csv --table gaps", False),
    ("slice -o -", True),
    ("export --format csv --table polls", True),
    ("export --format perfetto", True),
]


def cpu_seconds(arguments: str, trace: Path) -> float:
    def so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = so_far()
    subprocess.run([sys.argv[1], *arguments.split(), str(trace)], stdout=subprocess.DEVNULL,
                   stderr=subprocess.DEVNULL, check=True)
    return so_far() - before


def main() -> int:
    trace = Path(os.environ["XTC_TEST_SHARED"]) / TRACE
    if not trace.exists():
        print(f"skipped: needs ../shared/{TRACE}")
        return MESON_SKIP
    met = True
    for arguments, writes in COMMANDS:
        # In turn, so that both meet the same noise.
        rounds = [(cpu_seconds(arguments, trace), cpu_seconds("analyze", trace))
                  for _ in range(ROUNDS)]
        own, analyze = (statistics.median(column) for column in zip(*rounds))
        met &= writes or own <= MAX_RATIO * analyze
        limit = "with its output" if writes else f"at most {MAX_RATIO}x"
        print(f"{arguments:56} {1000 * own:6.1f} ms  {own / analyze:.2f}x analyze ({limit})")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
