"""Runs the scenario programs, and reads back what they recorded."""

import json
import os
import shutil
import sys
from collections import defaultdict

import pytest
from harness import BUILD, EMULATOR, run, shared, xtc_tail, xtc_tail_json

PROGRAMS = BUILD / "test" / "programs"
NOBODY = 65534
MS = 1_000_000

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


class Recording:
    """A directory of segments, and the "KEY VALUE" lines that the program printed."""

    def __init__(self, path, done=None):
        self.path, self.done = path, done
        self.said = defaultdict(list)
        for line in done.stdout.splitlines() if done else []:
            key, value = line.split()
            self.said[key].append(int(value))

    def segments(self):
        return sorted(self.path.glob("*.d9"), key=lambda path: int(path.stem.split("-")[-1]))

    def analysis(self):
        return xtc_tail_json("analyze", self.path)

    def events(self, *names):
        """Every event, or those whose name begins with one of `names`."""
        only = ["--name", names[0]] if len(names) == 1 else []
        lines = xtc_tail("events", self.path, "--json", *only).stdout.splitlines()
        return [event for event in map(json.loads, lines) if event["name"].startswith(names or "")]

    def fields(self, *names):
        return [event["fields"] for event in self.events(*names)]

    def details(self):
        return [fields["detail"] for fields in self.fields("XtcAppEvent")]

    def metadata(self):
        return {key: value for fields in self.fields("SegmentMetadataEvent")
                for key, value in fields["entries"].items()}

    def d9check(self):
        assert self.segments()
        run(sys.executable, shared("tools/d9check"), *self.segments(), timeout=300)


def play(program, scenario, where, wrapper=(), **options):
    """Run a scenario in `where`, with `where`/trace as its directory."""
    trace = where / "trace"
    trace.mkdir(exist_ok=True)
    done = run(*wrapper, PROGRAMS / program, scenario, trace, cwd=where, **options)
    return Recording(trace, done)


def unprivileged():
    """Options for run() that drop root, if we have it."""
    if EMULATOR:
        return {}  # its libraries are in the checkout, where another user may not be able to go
    return {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def copy_for_anyone(where, *paths):
    """The checkout may be where another user cannot go."""
    return [shutil.copy(path, where) for path in paths]
