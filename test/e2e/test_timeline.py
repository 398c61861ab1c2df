"""From segments to polls, delays and spans, and what analyze and events say of them."""

import gzip
import json
import shlex

import pytest

import d9writer as d9
from d9writer import MS, Writer, at
from harness import xtc_tail, xtc_tail_json


def spill(ms, boot_id="one", **entries):
    return Writer().identify(ms, boot_id, xtc_reason="call", **entries)


def analyze(tmp_path, *writers, options=()):
    for number, writer in enumerate(writers):
        writer.save(tmp_path / f"{len(writers) - number}.d9")  # names must not decide the order
    return xtc_tail_json("analyze", tmp_path, *options)


def polls(result):
    return [(poll["duration_ns"] / MS, poll["state"]) for poll in result["long_polls"]]


def delays(result):
    return [delay["duration_ns"] / MS for delay in result["sched_delay"]["worst"]]


def test_a_poll_pairs_across_segments(tmp_path):
    got = analyze(
        tmp_path, spill(10).ring((0, 2), (0, 10)).unpark(1).start(2, 7),
        spill(20).ring((2, 2), (10, 20)).unpark(2, xtc_repeat=True).start(2, 7, xtc_repeat=True)
        .end(20, xtc_open=True),
        spill(40).ring((2, 4), (20, 40)).unpark(2, xtc_repeat=True).start(2, 7, xtc_repeat=True)
        .end(32).park(33))
    assert polls(got) == [(30, "finished")] and got["event_counts"]["PollStartEvent"] == 1
    assert got["coverage"]["lost_events"] == 0 and got["workers"][0]["active_ns"] == 32 * MS


def test_a_hang_is_prominent(tmp_path):
    got = analyze(tmp_path, spill(5003).ring((0, 4), (0, 5003)).unpark(0).poll(1, 3, 1).start(3, 7))
    assert polls(got) == [(5000, "open"), (2, "finished")] and got["polls"]["max_ns"] == 2 * MS
    assert got["coverage"]["duration_ns"] == 5003 * MS
    report = xtc_tail("analyze", tmp_path).stdout
    assert report.index("STILL RUNNING") < report.index("at least    5.00 s")
    suggested = shlex.split(report.splitlines()[-1].removeprefix("Next: xtc-tail"))
    assert suggested[0] == "explain" and "at least 5.00 s" in xtc_tail(*suggested).stdout


def test_the_poll_that_exits_is_no_hang(tmp_path):
    analyze(tmp_path, spill(205).ring((0, 3), (0, 205)).poll(0, 200, 1).start(200, 7))
    report = xtc_tail("analyze", tmp_path).stdout
    assert "STILL RUNNING" not in report and "at least   5.00 ms" in report


def test_overlapping_segments_count_once(tmp_path):
    first = spill(10).ring((0, 4), (0, 10)).poll(0, 2, 1).poll(3, 6, 2)
    (tmp_path / "copy.gz").write_bytes(gzip.compress(first.data))
    got = analyze(tmp_path, first, spill(20).ring((3, 6), (6, 20)).start(3, 2, xtc_repeat=True)
                  .end(6).poll(11, 15, 3))
    assert polls(got) == [(4, "finished"), (3, "finished"), (2, "finished")]
    assert got["coverage"]["segments"] == 2 and got["polls"]["unended"] == 0


def test_events_without_numbers_count_once_too(tmp_path):
    got = analyze(tmp_path, Writer().identify(0).poll(0, 2, 1).poll(3, 6, 2),
                  Writer().identify(3).poll(3, 6, 2).poll(7, 11, 3))
    assert got["polls"]["count"] == 3 and got["polls"]["unended"] == 0


def test_nothing_pairs_across_a_gap(tmp_path):
    got = analyze(
        tmp_path, spill(10).ring((0, 2), (0, 10)).wake(9, 8).start(9.5, 7),
        spill(900).ring((50, 53), (800, 900), missed=48).start(799.9, 9, xtc_repeat=True)
        .end(800).poll(801, 801.5, 8))
    assert polls(got) == [] and delays(got) == [] and got["polls"]["unended"] == 1
    assert (got["coverage"]["lost_events"], got["coverage"]["uncovered_ns"]) == (48, 790 * MS)
    assert got["setup"][0]["check"] == "lost-events"


def test_a_poll_that_is_restated_after_a_gap_is_whole(tmp_path):
    got = analyze(tmp_path, spill(10).ring((0, 1), (0, 10)).start(1, 7),
                  spill(90).ring((9, 10), (80, 90), missed=8).start(1, 7, xtc_repeat=True).end(81))
    assert polls(got) == [(80, "finished")]


@pytest.mark.parametrize("second, lost", [
    (spill(90).ring((9, 9), (80, 90), reset_seq=9), 0),
    (spill(90, **{"xtc.lost.no_ring": "5"}).ring((2, 2), (10, 90)), 5)])
def test_what_counts_as_loss(tmp_path, second, lost):
    first = spill(10, **{"xtc.lost.no_ring": str(lost // 2)}).ring((0, 2), (0, 10)).poll(1, 2, 7)
    assert analyze(tmp_path, first, second)["coverage"]["lost_events"] == lost


def test_a_wrapped_ring_loses_nothing_and_invents_no_delay(tmp_path):
    got = analyze(tmp_path, spill(99).ring((0, 1), (0, 99), ring=1).wake(1, 7)
                  .ring((500, 505), (90, 99)).poll(90, 91, 7).wake(92, 7).poll(95, 96, 7))
    assert delays(got) == [3] and got["coverage"]["lost_events"] == 0


def test_recording_off_and_on(tmp_path):
    got = analyze(
        tmp_path, spill(999).ring((0, 7), (0, 999)).unpark(0).wake(0, 8).start(1, 7)
        .end(1.5, xtc_open=True).park(1.5, xtc_open=True)
        .event("XtcGapEvent", 900, worker_id=0, from_ns=at(1.5), until_ns=at(900))
        .unpark(900).poll(900, 900.5, 8).park(901))
    assert polls(got) == [] and delays(got) == [] and got["polls"]["open"] == 1
    assert got["workers"][0]["parked_ns"] == 0 and got["coverage"]["gaps"][0]["cause"] == "off"


def test_a_cut_is_no_hang(tmp_path):
    writer = Writer().poll(0, 0.5, 1, worker=1).poll(900, 900.5, 1, worker=1).poll(1, 1.5, 2)
    del writer.data[-1]
    got = analyze(tmp_path, writer)
    assert polls(got) == [] and got["polls"]["unended"] == 1 and got["coverage"]["truncated"]


def test_scheduling_delay(tmp_path):
    writer = Writer().wake(0, 1).wake(1, 1).start(5000, 1).wake(5001, 1).end(5002)
    writer.start(5005, 1).wake(5006, 1).end(5007, xtc_end=2).poll(5007, 5008, 2)
    writer.poll(5008, 5009, 1).poll(5011, 5012, 1).poll(5020, 5021, 1)
    assert delays(analyze(tmp_path, writer)) == [5000, 3, 2]


def test_processes_are_kept_apart_even_in_one_file(tmp_path):
    parts = [spill(5, "a", xtc_pid="1").start(2, 7),
             spill(6, "b", xtc_pid="2").end(3).poll(0, 2, 1), spill(9, "a", xtc_pid="1").end(8)]
    (tmp_path / "joined").write_bytes(b"".join(part.data for part in parts))
    got = xtc_tail_json("analyze", tmp_path)
    assert [(p["process"], p["offset_ms"], p["duration_ns"]) for p in got["long_polls"]] == [
        ("a", 2, 6 * MS), ("b", 0, 2 * MS)]
    assert polls(xtc_tail_json("analyze", tmp_path, "--process", "2")) == [(2, "finished")]
    assert "a, b" in xtc_tail("analyze", tmp_path, "--process", "c", status=2).stderr


def test_many_segments_and_a_sample_of_them(tmp_path):
    writers = [spill(10 * i + 9).ring((2 * i, 2 * i + 2), (10 * i, 10 * i + 9))
               .poll(10 * i, 10 * i + 2, i + 1) for i in range(600)]
    assert analyze(tmp_path, *writers)["polls"]["count"] == 600
    got = xtc_tail_json("analyze", tmp_path, "--sample", 3)
    assert [poll["task"] for poll in got["long_polls"]] == [1, 201, 401]
    assert got["coverage"]["lost_events"] == 0 and got["coverage"]["sampled"]


def test_schemas_of_dial9_0_5(tmp_path):
    task = {"dial9.tokio.task_id": (0x89, 7)}
    writer = Writer().event("CpuSampleEvent", 1, worker_id=255, tid=100, source=1, callchain=[1])
    writer.start(0, 7).end(2).park(3).unpark(4, sched_wait_ns=(0x89, None))
    for name, depth in (("", 100), ("io", 200)):
        writer.event("RuntimeMetricsEvent", 5, runtime_name=name, alive_tasks=(d9.U32, 2),
                     global_queue_depth=(d9.U32, depth))
    writer.event("SpanEnter__a", 1, span_id=2**63, span_name="a", request_id="r", **task)
    writer.event("SpanExit__a", 4, span_id=2**63).event("SpanClose__a", 4, span_id=2**63)
    writer.event("Op", 9, notes=[(0, "dial9.role", "span.duration"), (0, "unit", "ms")], took=2)
    got = analyze(tmp_path, writer.event("Op", 9, other=1), options=["--field", "request_id=r"])
    assert [(s["name"], s["count"], s["max_ns"]) for s in got["spans"]] == [
        ("a", 1, 3 * MS), ("Op", 1, 2 * MS)]
    assert [span["task"] for span in got["matching_spans"]] == [7]
    assert (got["queue"]["global_max"], got["tasks"]["alive_at_end"]) == (300, 4)
    assert got["samples"]["off_cpu_in_poll"] == 1 and got["event_counts"]["Op"] == 2


@pytest.mark.parametrize("writer, why", [
    (Writer(), "hold no events"), (spill(0, xtc_sources_ever=""), "never switched on"),
    (spill(0, xtc_sources_ever="sched", xtc_sources="sched"), "no thread reported")])
def test_an_empty_trace_says_why(tmp_path, writer, why):
    finding = analyze(tmp_path, writer)["setup"][0]
    assert (finding["check"], finding["severity"]) == ("empty-trace", "critical")
    assert why in finding["message"] and why in xtc_tail("events", tmp_path).stderr


@pytest.mark.parametrize("options, offsets", [
    ("--task 7", [0, 1, 2, 3]), ("--worker 1", [4, 5]), ("--name pollend", [3, 5]),
    ("--name 'P*St*'", [1, 4]), ("--from 2 --to 4", [2, 3, 4]), ("--field id=0x10", [2]),
    ("--from 2027-01-15T09:00:00.0045+01:00 --name Poll", [5]), ("-n 2", [0, 1])])
def test_event_filters(tmp_path, options, offsets):
    writer = Writer().identify(9).poll(4, 5, 8, worker=1).wake(0, 7).start(1, 7)
    writer.event("Hit", 2, worker_id=0, id=16).end(3).save(tmp_path / "t")
    lines = xtc_tail("events", tmp_path, "--json", *shlex.split(options)).stdout.splitlines()
    assert [json.loads(line)["offset_ms"] for line in lines] == offsets


@pytest.mark.parametrize("options", [
    "--from soon", "--from 2027-02-30T00:00:00Z", "--from 5 --to 4", "--task -1", "--sample 0",
    "--field x", "--nonsense", "--summary --wake-latency", "--task"])
def test_usage_errors(tmp_path, options):
    error = xtc_tail("events", tmp_path, *options.split(), status=2).stderr
    assert options.split()[0] in error.splitlines()[0] and "Usage:" in error


def test_percentiles_are_close(tmp_path):
    writer = Writer()
    for i in range(2000):
        writer.wake(10 * i, 1).poll(10 * i + i / 1000, 10 * i + 5, 1)
    got = xtc_tail_json("events", writer.save(tmp_path / "t"), "--wake-latency")["sched_delay"]
    assert (got["count"], got["over_1ms"], got["max_ns"]) == (2000, 999, 1_999_000)
    assert MS <= got["p50_ns"] <= MS * 129 / 128
