"""Times rank, flamegraph, slice and export beside analyze, on the inflated benchmark trace."""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from analyze import MESON_SKIP, ROUNDS, TRACE

MAX_RATIO = 2.0
LIMITED = [
    "analyze",
    "flags",
    "explain",
    "explain --span query_metric",
    "explain --task 3",
    "zoom PATH 3195",
    "rank",
    "rank --by location",
    "flamegraph",
    "flamegraph --off-cpu --span query_metric --min-poll 0.1",
    "slice --relative --start 2s --end 2.1s -o -",
    "slice --relative --start 4s --end 4.1s -o -",
    "export --format pprof",
    "export --format csv --table tasks",
]
# Their time goes to formatting megabytes of output, which the limit leaves aside.
WRITERS = ["slice -o -", "export --format csv --table polls", "export --format perfetto"]


def cpu_seconds(command: str, trace: str) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    words = (command if "PATH" in command else command + " PATH").split()
    before = so_far()
    subprocess.run([sys.argv[1], *(trace if word == "PATH" else word for word in words)],
                   stdout=subprocess.DEVNULL, check=True)
    return so_far() - before


def main() -> int:
    packed = Path(os.environ["XTC_TEST_SHARED"]) / TRACE
    if not packed.exists():
        print(f"skipped: needs ../shared/{TRACE}")
        return MESON_SKIP
    commands = LIMITED + WRITERS
    with tempfile.NamedTemporaryFile() as plain:
        subprocess.run(["gzip", "-dc", packed], stdout=plain, check=True)
        # In turn, so that all meet the same noise.
        rounds = [{name: cpu_seconds(name, plain.name) for name in commands} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in commands}
    for name, taken in seconds.items():
        limit = f"at most {MAX_RATIO}x" if name in LIMITED else "with its output"
        print(f"{name:56} {1000 * taken:6.1f} ms  {taken / seconds['analyze']:.2f}x ({limit})")
    return 0 if max(seconds[name] for name in LIMITED) <= MAX_RATIO * seconds["analyze"] else 1


if __name__ == "__main__":
    sys.exit(main())
