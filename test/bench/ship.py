"""The sidecar on one core: raw MB/s beside `gzip -1`, peak memory, and CPU while idle."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import XTC_TAIL, clean_env, run  # noqa: E402
from stores import SPILLER, Minio, Shipper  # noqa: E402

MIN_MB_PER_S = 30
MAX_MIB = 100
IDLE_S = 21
MAX_IDLE_SHARE = 0.0001


def measure(argv, env):
    """Wall-clock seconds, CPU seconds and peak resident MiB, on one core."""
    core = {max(os.sched_getaffinity(0))}
    started = time.perf_counter()
    child = subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=clean_env(**env),
                             preexec_fn=lambda: os.sched_setaffinity(0, core))
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{argv[0]} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def throughput(spool, destinations):
    files = sorted(spool.glob("*.d9"))
    sizes = [path.stat().st_size / 1e6 for path in files]
    print(f"{len(files)} segments, {sum(sizes):.0f} MB, the largest {max(sizes):.0f} MB")
    gzip_s = measure(["gzip", "-1", "-c", *files], {})[1]
    print(f"  gzip -1    {sum(sizes) / gzip_s:5.1f} MB/s of CPU")
    held = True
    for name, (to, env) in destinations.items():
        wall_s, cpu_s, mib = measure([XTC_TAIL, "ship", spool, "--to", to, "--once", "--keep"], env)
        print(f"  {name:10} {sum(sizes) / cpu_s:5.1f} MB/s of CPU ({cpu_s / gzip_s:.2f}x gzip's), "
              f"{sum(sizes) / wall_s:5.1f} by the clock (at least {MIN_MB_PER_S}), "
              f"{mib:.0f} MiB (under {MAX_MIB})")
        held &= sum(sizes) / wall_s >= MIN_MB_PER_S and mib < MAX_MIB
    return held


def idle(spool, to, env):
    """With a live writer's arena to keep an eye on."""
    with subprocess.Popen([SPILLER, spool, "1", "1", "hold"], stdout=subprocess.PIPE,
                          env=clean_env(XTC_TAIL_SHM=spool)) as writer:
        try:
            writer.stdout.readline()
            with Shipper(spool, "--to", to, env=env) as shipper:
                clock = Path(f"/proc/{shipper.process.pid}/schedstat")
                time.sleep(1)
                before_ns = int(clock.read_text().split()[0])
                time.sleep(IDLE_S)
                share = (int(clock.read_text().split()[0]) - before_ns) / 1e9 / IDLE_S
        finally:
            writer.kill()
    print(f"idle for {IDLE_S} s: {share:.4%} of a core (at most {MAX_IDLE_SHARE:.2%})")
    return share <= MAX_IDLE_SHARE


def main():
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        usual, huge, empty, store = (top / name for name in ["usual", "huge", "empty", "store"])
        for directory in usual, huge, empty, store:
            directory.mkdir()
        destinations = {"directory": (top / "out", {})}
        try:
            destinations["MinIO"] = ("s3://traces/bench", stack.enter_context(Minio(store)).env)
        except pytest.skip.Exception as reason:
            print(f"S3 is left out: {reason}")
        run(SPILLER, usual, 100, 20_000)
        run(SPILLER, huge, 1, 3_000_000, env={"XTC_TAIL_RING": "512M", "XTC_TAIL_MEMORY": "2G"})
        held = [throughput(usual, destinations), throughput(huge, destinations),
                idle(empty, *list(destinations.values())[-1])]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
