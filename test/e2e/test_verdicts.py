"""zoom, and what flags, explain and zoom must all do."""

import json
import os
import random
import shlex

import pytest

from d9writer import MS, U8, at
from harness import shared, xtc_tail, xtc_tail_json
from known import SAMPLED, Trace, quiet, split_ms


@pytest.mark.parametrize("flags, unreaped_ms, expected, verdict", [
    (0, 0, {"io_in_kernel": 10, "unknown": 90}, ("queued-behind", "inferred")),
    (64, 70, {"io_in_kernel": 30, "unreaped": 70}, ("unreaped", "observed")),
    (64, 0, {"io_in_kernel": 100}, ("outside-wait", "observed"))])
def test_io_reaped_after_a_long_poll_is_not_blamed_on_the_kernel(
        ask, flags, unreaped_ms, expected, verdict):
    trace = Trace().busy(0, 1, 1, 1).busy(11, 101, 2, 90).wake(101.01, 1).busy(101.02, 102, 1, 1)
    trace.event("XtcReapEvent", 101.005, worker_id=0, task_id=1, detail=1, op="read", flags=flags,
                latency_ns=100 * MS, unreaped_ns=unreaped_ms * MS)
    got = ask(trace, "explain", "--task", 1)
    assert split_ms(got["split"]) == {"running": 2, **expected}
    assert (got["verdict"]["cause"], got["verdict"]["basis"]) == verdict


@pytest.mark.parametrize("argv, message", [
    (["explain", "--task", 77], "task 77 is not in the trace"),
    (["explain", "--span", "x"], "the trace has no spans"),
    (["explain", "--worker", 5], "worker 5 has no polls"),
    (["explain", "--field", "id=1"], "no span or event has id=1"),
    (["explain", "--at", 9000], "the trace runs from 0.000 ms"),
    (["explain", "--at", 9000, "--task", 1], "the trace runs from 0.000 ms"),
    (["zoom", 9000], "the trace runs from 0.000 ms"),
    (["zoom", "soon"], "must be a time"), (["zoom", 1, 0], "above 0"),
    (["zoom"], "give a trace and"),
    (["flags", "--fail-on", "bad"], "info, warning or critical")])
def test_what_cannot_be_answered_is_an_error(tmp_path, argv, message):
    done = xtc_tail(argv[0], Trace().poll(0, 5, 1).save(tmp_path / "t"), *argv[1:], status=2)
    assert message in done.stderr and not done.stdout


def test_an_empty_trace_is_never_healthy(tmp_path):
    path = Trace().save(tmp_path / "t")
    assert "empty-trace" in xtc_tail("flags", path, "--fail-on", "critical", status=1).stdout
    assert "the trace is empty" in xtc_tail("explain", path, status=2).stderr
    assert "the trace is empty" in xtc_tail("zoom", path, 0, status=2).stderr
    assert "has no events" in xtc_tail("slice", path, "-o", tmp_path / "slice.d9").stderr


def test_zoom(ask):
    trace = Trace(**{"cpu.profile.frequency_hz": "200"}).busy(0, 0.1, 9, 0.1)
    trace.busy(200, 200.1, 9, 0.1)
    trace.busy(70, 110, 1, 40).running(70, 110, "crunch main").busy(95, 125, 2, 0, worker=1)
    trace.span(1, "query", (80, 100)).span(2, "query", (85, 90)).sample(1, "x", tid=300)
    for ms, depth in ((50, 99), (90, 3), (100, 7)):
        trace.event("QueueSampleEvent", ms, global_queue=(U8, depth))
    [got] = ask(trace, "zoom", 100, 20)["windows"]
    assert [(poll["task"], poll["cpu"]) for poll in got["polls"]] == [(1, "on-cpu"), (2, "off-cpu")]
    assert [round(worker["poll_ns"] / MS) for worker in got["workers"]] == [30, 25]
    keys = ("tid", "state", "estimated_cpu_ns", "top_frame", "mean_gap_ns")
    assert [tuple(row[key] for key in keys) for row in got["threads"]] == [
        (100, "ran", 15 * MS, "crunch", 10 * MS), (101, "off-cpu", 0, None, None),
        (300, "idle", 0, None, None)]
    assert got["expected_samples"] == 8 and got["queue"] == {"samples": 2, "min": 3, "max": 7}
    assert got["spans"] == [{"name": "query", "entered": 2, "total_ns": 20 * MS}]
    [narrow] = ask(trace, "zoom", "2027-01-15T08:00:00.100Z", 2)["windows"]
    assert {row["state"] for row in narrow["threads"]} == {"unknown"}


def test_each_next_command_runs_and_names_stay_text(tmp_path):
    name = "\x1b[2J'$(evil)\n"
    trace = Trace(**SAMPLED).busy(0, 60, 1, 60, loc=name)
    trace.running(0, 60, "\x1b]0;x main", thread=name)
    path = trace.span(1, name, (1, 59)).wake(1, 2).poll(60.1, 60.2, 2).save(tmp_path / "a b")
    for argv in (["analyze"], ["flags", "--all"], ["zoom", 30], ["explain", "--task", 2],
                 ["explain", "--span", name]):
        argv = [argv[0], path, *argv[1:]]
        for _ in range(2):
            out = xtc_tail(*argv).stdout
            assert "\x1b" not in out
            argv = shlex.split(out.splitlines()[-1].removeprefix("Next: xtc-tail"))


def test_a_trace_longer_than_the_history(ask, findings):
    trace = Trace().busy(0, 1, 1, 1, worker=1).busy(2, 62, 2, 62, worker=1)
    # Both polls and their deltas repeat, so the bytes of one stand for all.
    trace.poll(100, 100.005, 3)
    mark = len(trace.data)
    trace.poll(100.01, 100.015, 3)
    trace.raw(bytes(trace.data[mark:]) * 600_000)
    trace.base += 600_000 * 10_000
    trace.wake(7000, 1).busy(7003, 7004, 1, 1, worker=1).busy(7005, 7025, 2, 20, worker=1)
    assert (findings(trace)[0]["count"], findings(trace)[0]["start_ns"]) == (2, at(2))
    assert split_ms(ask(trace, "explain")["split"]) == {"running": 60}
    assert split_ms(ask(trace, "explain", "--task", 1)["split"]) == {
        "running": 2, "parked": 6999, "queued": 3, "unknown": 21}
    assert len(ask(trace, "zoom", 5000.0075, 0.5)["windows"][0]["polls"]) == 100


def nonsense(seed):
    """Well-formed events that contradict one another, with numbers of every size."""
    rng = random.Random(seed)
    trace = Trace(xtc_offcpu=rng.choice(["bpf", "procfs"]))

    def big():
        return rng.choice([0, 1, MS, 20 * MS, 300 * MS, 2**63, 2**64 - 1])

    for _ in range(150):
        ms, task, worker = rng.choice([5, 50, rng.uniform(0, 900)]), *rng.choices(range(4), k=2)
        rng.choice([
            lambda: trace.start(ms, task, worker, loc=rng.choice(["", "a:1", ":2 (", "é" * 99])),
            lambda: trace.end(ms, worker, xtc_end=rng.randrange(10)),
            lambda: trace.poll(ms, ms + rng.uniform(0, 80), task, worker),
            lambda: trace.active(ms, ms + 90, rng.uniform(0, 99), worker, rng.choice([0, 999])),
            lambda: trace.wake_by(ms, task, rng.randrange(4), worker),
            lambda: trace.event(rng.choice(["TaskSpawnEvent", "TaskTerminateEvent"]), ms,
                                task_id=task),
            lambda: trace.sample(ms, rng.choice(["", "k:futex_wait", "read f"]), 100 + worker,
                                 task > 0, xtc_duration_ns=big(), xtc_queued_ns=big(),
                                 xtc_waker_tid=100 + task),
            lambda: trace.event(rng.choice(["SpanEnter:s", "SpanExit:s", "SpanCloseEvent"]), ms,
                                worker_id=worker, span_id=task, span_name="s"),
            lambda: trace.event("XtcThreadTimeEvent", ms, worker_id=worker, cpu_time_ns=big(),
                                queued_ns=big()),
            lambda: trace.event("XtcThrottleEvent", ms, throttled_ns=big()),
            lambda: trace.event("XtcReapEvent", ms, worker_id=worker, task_id=task, detail=task,
                                latency_ns=big(), unreaped_ns=big()),
            lambda: trace.event("XtcGapEvent", ms, worker_id=worker, from_ns=at(ms),
                                until_ns=at(ms + 3)),
        ])()
    return trace


@pytest.mark.parametrize("seed", range(int(os.environ.get("XTC_TEST_SEEDS", 12))))
def test_the_split_adds_up_whatever_the_trace_says(tmp_path, seed):
    path = nonsense(seed).save(tmp_path / "t")
    xtc_tail("flags", path, "--all")
    xtc_tail("zoom", path, 0, 2000, "--all")
    for argv in ([], ["--task", 1], ["--task", 2, "--at", 400], ["--span", "s"]):
        done = xtc_tail("explain", path, *argv, "--json", status=None)
        assert done.returncode in (0, 2) and "runtime error" not in done.stderr, done.stderr
        got = json.loads(done.stdout or "{}")
        assert sum((got.get("split") or {}).values()) == got.get(
            "duration_ns", 0)


def test_the_real_off_cpu_poll_is_picked():
    path = shared("dial9-traces/2026-05-15_2f14c03_park-tid.bin.gz")
    got = xtc_tail_json("explain", path)
    assert (got["task"], round(got["duration_ns"] / MS, 2)) == (112, 50.28)
    assert got["verdict"]["off_cpu"] and got["split"]["blocked_ns"] > 0.9 * got["duration_ns"]
    assert "table of file descriptors" in got["verdict"]["message"]
    assert xtc_tail_json("flags", path)["findings"][0]["task"] == 112


def test_every_real_trace_gets_an_answer():
    for path in shared("dial9-traces").glob("*.gz"):
        assert xtc_tail("flags", path, "--all").stdout.splitlines()[-1].startswith("Next: ")
        if "no-worker" not in path.name:
            split_ms(xtc_tail_json("explain", path)["split"])
            assert xtc_tail_json("zoom", path, 300, 300)["windows"][0]["polls"]


def test_zoom_does_not_fold_away_the_longest_wait(tmp_path):
    trace = quiet(Trace(), 60, 0).wake(0.5, 77).poll(30.5, 30.6, 77)
    text = xtc_tail("zoom", trace.save(tmp_path / "t.d9"), 30, 30).stdout
    assert "short polls" in text and "30.00 ms         77" in text
    assert text.endswith(" --task 77\n")
