"""Bytes an event in a recording of redis under redis-benchmark, as written and as shipped."""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import run, xtc_tail, xtc_tail_json  # noqa: E402
from servers import free_port, serving  # noqa: E402

TARGETS = {"written": 15, "shipped": 6.5}
# One client makes redis park for every request, and parks are the largest events.
CLIENTS = {50: 100_000, 1: 20_000}


def measure(where, clients, requests):
    port, trace, shipped = free_port(), where / "trace", where / "shipped"
    with serving(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port, trace,
                 cwd=where):
        run("redis-benchmark", "-h", "127.0.0.1", "-p", port, "-c", clients, "-n", requests,
            "-t", "set,get", "-q")
    sizes = {"written": sum(path.stat().st_size for path in trace.glob("*.d9"))}
    events = xtc_tail_json("analyze", trace)["events"]
    xtc_tail("ship", trace, "--to", shipped, "--once")
    sizes["shipped"] = sum(path.stat().st_size for path in shipped.rglob("*.gz"))
    assert xtc_tail_json("analyze", shipped)["events"] >= events > 6 * requests
    print(f"redis-benchmark -c {clients}: {events:,} events, from `record`'s default sources")
    return {name: size / events for name, size in sizes.items()}


def main():
    if not shutil.which("redis-benchmark") or not shutil.which("redis-server"):
        print("needs redis-server and redis-benchmark")
        return 77
    held = True
    for clients, requests in CLIENTS.items():
        with tempfile.TemporaryDirectory() as where:
            for name, size in measure(Path(where), clients, requests).items():
                print(f"  {name} {size:5.2f} bytes an event; target {TARGETS[name]}:",
                      "met" if size <= TARGETS[name] else "MISSED")
                held &= size <= TARGETS[name]
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
