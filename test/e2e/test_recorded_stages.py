"""rank, flamegraph and slice on what the recorder and its samplers really write."""

import json

import pytest

from harness import BUILD, run, xtc_tail, xtc_tail_json
from profiles import table


@pytest.fixture(scope="module", params=["auto", "timer"])
def trace(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stages")
    run(BUILD / "test/programs/stages", directory,
        env={"XTC_TAIL_ENABLE": "sched,app,cpu,offcpu", "XTC_TAIL_SAMPLER": request.param})
    return directory


def test_a_stage_that_sleeps_is_no_bottleneck(trace):
    # On a busy machine the helper thread starts late.
    read = [row["offset_ms"] for row in table("events", trace)
            if row["name"] == "XtcThreadTimeEvent"]
    got = xtc_tail_json("rank", trace, f"--from={read[0]}", f"--to={read[-1]}")
    cost = {row["name"]: row["cost"] for row in got["components"]}
    assert got["off_cpu_seconds"] > 3 * got["total_cost"]
    assert got["components"][0]["name"] == "compress"
    assert cost["compress"] > 2 * cost.get("store", 0)


def test_the_wait_is_weighted_by_time(trace):
    done = xtc_tail("flamegraph", trace, "--off-cpu", "--json")
    assert not done.stderr
    got = json.loads(done.stdout)
    waited = next(row for row in got["functions"] if row["name"] == "wait_for_disk")
    assert got["unit"] == "ns" and waited["total"] > 160e6  # of 480 ms


def test_a_slice_across_two_spills(trace, tmp_path):
    polls = table("polls", trace)[7:9]
    start, end = (int(row["time_ns"]) + int(row["duration_ns"]) // 2 for row in polls)
    result = tmp_path / "slice.bin"
    xtc_tail("slice", trace, "--start", start, "--end", end, "-o", result)
    for column in ("time_ns", "duration_ns", "location", "on_cpu_samples", "off_cpu_samples"):
        assert [row[column] for row in table("polls", result)] == [row[column] for row in polls]
    assert "wait_for_disk" in xtc_tail("flamegraph", result, "--off-cpu", "--folded").stdout
    part, whole, both = (xtc_tail_json("analyze", *paths)
                         for paths in ([result], [trace], [trace, result]))
    assert part["coverage"]["gap_count"] == 0 and both["coverage"]["gap_count"] == 0
    assert (both["polls"], both["samples"]) == (whole["polls"], whole["samples"])
