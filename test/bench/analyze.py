"""Times `xtc-tail analyze` of the inflated benchmark trace beside `gzip -dc` of it."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRACE = "dial9-traces/2026-06-15_50cc786_annotations-rusage.bin.gz"
ROUNDS = 21
MAX_RATIO = 1.0
MAX_MIB = 64
MESON_SKIP = 77


def measure(*argv: str | Path) -> tuple[float, float]:
    """Wall-clock seconds and peak resident MiB of one run."""
    started = time.perf_counter()
    child = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{argv[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> int:
    packed = Path(os.environ["XTC_TEST_SHARED"]) / TRACE
    if not packed.exists():
        print(f"skipped: needs ../shared/{TRACE}")
        return MESON_SKIP
    with tempfile.NamedTemporaryFile() as plain:
        subprocess.run(["gzip", "-dc", packed], stdout=plain, check=True)
        # In turn, so that both meet the same noise.
        rounds = [(measure("gzip", "-dc", packed), measure(sys.argv[1], "analyze", plain.name))
                  for _ in range(ROUNDS)]
    gzip_s = statistics.median(gzip[0] for gzip, _ in rounds)
    analyze_s = statistics.median(analyze[0] for _, analyze in rounds)
    mib = max(analyze[1] for _, analyze in rounds)
    ratio = analyze_s / gzip_s
    print(f"gzip -dc  {1000 * gzip_s:6.1f} ms")
    print(f"analyze   {1000 * analyze_s:6.1f} ms  {ratio:.2f}x (at most {MAX_RATIO}x)"
          f"  {mib:.1f} MiB (at most {MAX_MIB})")
    return 0 if ratio <= MAX_RATIO and mib <= MAX_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
