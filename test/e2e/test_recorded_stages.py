"""rank, flamegraph and slice on what the recorder and its samplers really write."""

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
    got = xtc_tail_json("rank", trace)
    cost = {row["name"]: row["cost"] for row in got["components"]}
    # It ran for 60 ms and slept for 480. A busy machine adds waits, but no CPU time.
    assert got["off_cpu_seconds"] > 0.4 and got["components"][0]["name"] == "compress"
    assert cost["compress"] > 2 * cost.get("store", 0)


def test_the_wait_is_weighted_by_time(trace):
    got = xtc_tail_json("flamegraph", trace, "--off-cpu")
    waited = next(row for row in got["functions"] if row["name"] == "wait_for_disk")
    assert got["unit"] == "ns" and waited["total"] > 240e6


def test_a_slice_across_two_spills(trace, tmp_path):
    polls = table("polls", trace)[3:5]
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
