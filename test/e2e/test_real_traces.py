"""dial9's own traces give the results that dial9, and a direct computation, give."""

import json

import pytest

from harness import SHARED, shared, xtc_tail, xtc_tail_json

EXPECTED = SHARED / "dial9-traces" / "expected.json"
NAMES = sorted(json.loads(EXPECTED.read_text())) if EXPECTED.exists() else ["none"]


@pytest.mark.parametrize("name", NAMES)
def test_expected_results(name):
    expected = json.loads(shared("dial9-traces/expected.json").read_text())[name]
    path = shared(f"dial9-traces/{name}")
    if expected.get("refused"):
        error = xtc_tail("analyze", path, status=2).stderr
        assert name in error and "TOKIOTRC" in error
        return
    got = xtc_tail_json("analyze", path)
    for key in ("events", "event_counts"):
        assert got[key] == expected[key]
    # dial9 does not mark a sample as preempted.
    assert got["samples"] == expected["samples"] | {"preempted": 0}
    assert {span["name"]: span["count"] for span in got["spans"]} == expected["span_counts"]
    assert got["coverage"]["lost_events"] == 0 and not got["coverage"]["truncated"]
    for ours, theirs in zip(got["workers"], expected["workers"], strict=True):
        # dial9 counts a poll whose end is missing; we count it apart.
        assert ours["polls"] + ours["unended_polls"] == theirs["polls"]
        assert (ours["id"], ours["parks"]) == (theirs["id"], theirs["parks"])
        assert ours["utilization"] == pytest.approx(theirs["utilization"], abs=0.001)
    if "block-in-place" in name:
        assert got["polls"]["unended"] > 0
    else:
        assert got["polls"]["unended"] == 0
        longest = got["long_polls"][0]["duration_ns"] if got["long_polls"] else None
        assert longest == expected["longest_poll_ns"]
    for key, value in expected["sched_delay"].items():
        assert got["sched_delay"][key] == pytest.approx(value, rel=0.005 * (key != "max_ns"))


def test_a_directory_keeps_its_processes_apart():
    expected = json.loads(shared("dial9-traces/expected.json").read_text()).values()
    done = xtc_tail("analyze", shared("dial9-traces"), "--json")
    got = json.loads(done.stdout)
    assert got["events"] == sum(entry.get("events", 0) for entry in expected)
    assert len(got["workers"]) == sum(len(entry.get("workers", [])) for entry in expected)
    assert "TOKIOTRC" in done.stderr
