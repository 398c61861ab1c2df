"""Runs trouble_scenarios with triggers set, and reads back why each segment was written."""

import contextlib
import resource
import subprocess
import time
from pathlib import Path

from harness import BUILD, clean_env, command, run, xtc_tail_json
from scenarios import PROGRAMS, Recording

TROUBLE = PROGRAMS / "trouble_scenarios"
PRELOAD = BUILD / "src" / "libxtc_tail_preload.so"

resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def settings(where, **extra):
    """Keywords in lower case are XTC_TAIL_* variables."""
    chosen = {"enable": "sched,app", "dir": where / "trace"} | extra
    return {key if key.isupper() else "XTC_TAIL_" + key.upper(): value
            for key, value in chosen.items()}


def suffer(scenario, where, status=0, **extra):
    done = run(TROUBLE, scenario, where / "trace", cwd=where, status=status,
               env=settings(where, **extra))
    return Recording(where / "trace", done)


@contextlib.contextmanager
def running(scenario, where, program=TROUBLE, options=None, **extra):
    """Yields the process once it has said that it is ready, and kills it afterwards."""
    with subprocess.Popen(command(program, scenario, where / "trace"), cwd=where, text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, **(options or {}),
                          env=clean_env(**settings(where, **extra))) as process:
        try:
            process.first_line = process.stdout.readline()
            assert process.first_line
            yield process
        finally:
            process.kill()


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def reason(segment):
    return Recording(segment).metadata()["xtc.reason"]


def reasons(trace):
    return [reason(segment) for segment in trace.segments()]


def incidents(path):
    return xtc_tail_json("analyze", path)["incidents"]


def threads(pid):
    return sorted(path.read_text().strip()
                  for path in Path(f"/proc/{pid}/task").glob("*/comm"))
