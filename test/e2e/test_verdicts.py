"""flags, explain and zoom, on traces whose every number is known."""

import json
import os
import random
import shlex
import signal

import pytest

from d9writer import MS, STACK, U8, U32, Writer, at
from harness import shared, xtc_tail, xtc_tail_json
from trouble import suffer

KERNEL = 0xFFFF_FFFF_8000_0000
YIELDED = 0


class Trace(Writer):
    def __init__(self, **metadata):
        super().__init__()
        self.addresses = {}
        self.identify(0, **metadata)

    def clock(self, event, ms, cpu_ms, worker, **more):
        return self.event(event, ms, worker_id=worker, local_queue=(U8, 0),
                          cpu_time_ns=round(cpu_ms * MS), tid=(U32, 100 + worker), **more)

    def active(self, start, end, cpu_ms, worker=0, sched_wait_ms=0):
        self.clock("WorkerUnparkEvent", start, 0, worker, sched_wait_ns=sched_wait_ms * MS)
        return self.clock("WorkerParkEvent", end, cpu_ms, worker)

    def busy(self, start, end, task, cpu_ms, worker=0, **more):
        """One poll, alone in its active period."""
        return self.active(start - 0.001, end + 0.001, cpu_ms, worker).poll(
            start, end, task, worker, **more)

    def sample(self, ms, names, tid=100, off=False, thread="worker", **more):
        """`names` is leaf first; a kernel frame begins with k:."""
        for name in names.split():
            if name not in self.addresses:
                base = KERNEL if name.startswith("k:") else 0x1000
                self.addresses[name] = base + 16 * len(self.addresses)
                self.event("SymbolTableEntry", 0, addr=self.addresses[name], inline_depth=0,
                           symbol_name=name.removeprefix("k:"), source_file="app.c", source_line=7)
        return self.event("CpuSampleEvent", ms, worker_id=0 if tid == 100 else 255, tid=(U32, tid),
                          source=(U8, int(off)), thread_name=thread,
                          callchain=(STACK, [self.addresses[name] for name in names.split()]),
                          **more)

    def running(self, start, end, names, **more):
        for ms in range(start + 5, end, 10):
            self.sample(ms, names, **more)
        return self

    def wake_by(self, ms, task, waker, worker=0):
        return self.event("WakeEventEvent", ms, waker_task_id=waker, woken_task_id=task,
                          target_worker=(U8, worker))

    def span(self, span_id, name, *stays, task=1, worker=0, **fields):
        for start, end in stays:
            for kind, ms in (("Enter", start), ("Exit", end)):
                self.event(f"Span{kind}:{name}", ms, worker_id=worker, span_id=span_id,
                           span_name=name, **{"dial9.tokio.task_id": task}, **fields)
        return self.event("SpanCloseEvent", stays[-1][1], span_id=span_id)


SAMPLED = {"cpu.profile.frequency_hz": "100"}


@pytest.fixture
def ask(tmp_path):
    def run(trace, command, *argv):
        return xtc_tail_json(command, trace.save(tmp_path / "t.d9"), *argv)
    return run


@pytest.fixture
def findings(ask):
    return lambda trace: ask(trace, "flags")["findings"]


def graded(found):
    return [(finding["check"], finding["severity"]) for finding in found]


def split_ms(split):
    assert sum(part["percent"] for part in split.values()) == pytest.approx(100)
    return {key: round(part["ns"] / MS, 1) for key, part in split.items() if part["ns"] > MS / 20}


def quiet(trace, count=50, start=1000):
    for i in range(count):
        trace.wake(start + i, 9).busy(start + i + 0.01, start + i + 0.03, 9, 0.022, loc="q.c:1")
    return trace


@pytest.mark.parametrize("ms, expected", [
    (1, []), (10, [("poll-outlier", "info")]), (10.1, [("long-poll", "warning")]),
    (50, [("long-poll", "warning")]), (50.1, [("long-poll", "critical")])])
def test_long_is_judged_by_the_clock_and_by_the_tail(findings, ms, expected):
    assert graded(findings(quiet(Trace().busy(1, 1 + ms, 1, ms), 200))) == expected


def test_a_poll_like_all_the_others_is_no_outlier(findings):
    trace = Trace()
    for i in range(200):
        trace.busy(10 * i, 10 * i + 4, 1, 4)
    assert findings(trace) == []


def test_alike_polls_are_one_finding_and_effects_follow_it(findings):
    trace = Trace(**SAMPLED)
    for start, ms in ((0, 30), (100, 45), (200, 20)):
        trace.active(start, start + ms + 1, ms + 1).poll(start, start + ms, 1, loc="r.c:3 (report)")
        trace.running(start, start + ms, "memcpy render main")
        trace.wake(start + 1, 2).poll(start + ms, start + ms + 1, 2, loc="q.c:1")
    first, second = findings(trace)
    assert (first["check"], first["cause"], first["basis"]) == ("long-poll", "own-code", "observed")
    assert (first["count"], first["total_ns"], first["start_ns"]) == (3, 95 * MS, at(100))
    assert "'report'" in first["message"] and "computing in render" in first["message"]
    assert (first["file"], first["line"]) == ("app.c", 7)
    assert (second["check"], second["cause"]) == ("sched-delay", "queued-behind")
    assert second["effect"]


@pytest.mark.parametrize("stack, cause", [
    ("__GI___clock_nanosleep usleep back_off main", "sleep"),
    ("k:schedule k:rwsem_down_write_slowpath k:ext4_sync_file fsync commit main", "disk"),
    ("k:schedule k:futex_wait pthread_cond_wait take main", "thread-wait"),
    ("k:schedule k:futex_wait __lll_lock_wait pthread_mutex_lock get main", "lock"),
    ("k:schedule k:expand_files accept4 serve main", "kernel-wait"),
    ("recv query main", "network"),
    ("k:schedule k:irqentry_exit_to_user_mode crunch main", "cpu-starvation"),
    ("read_config sleep_mode main", "unknown")])
def test_an_off_cpu_stack_names_the_wait(ask, stack, cause):
    got = ask(Trace().busy(0, 40, 1, 0).sample(1, stack, off=True), "explain")
    assert got["verdict"]["cause"] == cause


def test_without_evidence_the_cause_is_unknown(ask):
    got = ask(Trace().poll(0, 40, 1), "explain")
    assert split_ms(got["split"]) == {"unknown": 40} and got["delayed"] is None
    assert (got["verdict"]["cause"], got["verdict"]["basis"]) == ("unknown", "unknowable")


def test_a_split_claims_only_what_the_clock_proves(ask):
    # 30 ms of CPU in 70 ms: at least 20 of the poll's 50 ms were off it, and at least 10 on.
    got = ask(Trace().active(0, 70, 30).poll(10, 60, 1), "explain")
    assert split_ms(got["split"]) == {"running": 10, "off_cpu": 20, "unknown": 20}


def test_samples_do_not_make_running_time(ask):
    got = ask(Trace(**SAMPLED).poll(0, 40, 1).running(0, 40, "crunch main"), "explain")
    assert split_ms(got["split"]) == {"unknown": 40}
    assert (got["verdict"]["cause"], got["verdict"]["basis"]) == ("own-code", "inferred")


def test_one_sample_does_not_make_a_blocked_poll_on_cpu(ask):
    got = ask(Trace(**SAMPLED).busy(0, 200, 1, 10).sample(5, "crunch main"), "explain")
    assert (got["verdict"]["cause"], got["verdict"]["basis"]) == ("outside-wait", "inferred")


def test_the_holder_is_the_thread_that_ran_only_then(ask):
    trace = Trace(**SAMPLED).running(0, 1000, "mine main", tid=300, thread="always")
    for start in (100, 400, 700):
        trace.busy(start, start + 60 - start // 100, 1, 0)
        trace.sample(start + 0.5, "pthread_mutex_lock get main", off=True)
        if start != 700:
            trace.running(start, start + 60, "rebuild main", tid=200, thread="compactor")
    thread = ask(quiet(trace), "explain")["verdict"]["thread"]
    assert (thread["name"], thread["basis"]) == ("compactor", "inferred")
    assert thread["stack"][0] == "rebuild"
    assert (thread["corroborating"], thread["other_waits"]) == (1, 2)


def test_a_holder_that_is_short_of_cpu_is_only_possible(ask):
    trace = Trace(**SAMPLED).busy(0, 100, 1, 0).sample(1, "pthread_mutex_lock get", off=True)
    trace.running(0, 30, "rebuild", tid=200, thread="compactor")
    assert "possibly thread 'compactor'" in ask(quiet(trace), "explain")["verdict"]["message"]


def test_a_task_that_was_woken_and_never_ran(ask):
    trace = quiet(Trace().busy(0, 1, 1, 1).wake(50, 1))
    trace.event("XtcInFlightEvent", 1050, task_id=1, spawn_loc="a.c:1", stage="woken", wait="",
                since_ns=at(50), spawned_ns=at(0), worker_id=0, wait_detail=0)
    got = ask(trace, "explain", "--task", 1)
    assert split_ms(got["split"])["queued"] == 1000 and got["verdict"]["cause"] == "never-ran"


def test_a_wait_too_short_to_sample_names_no_holder(ask):
    trace = Trace(**SAMPLED).busy(0, 20, 1, 0).sample(1, "pthread_mutex_lock get", off=True)
    verdict = ask(trace.running(0, 20, "rebuild", tid=200), "explain")["verdict"]
    assert verdict["thread"] is None and "unknowable" in " ".join(verdict["evidence"])


def test_measured_intervals_give_the_split_and_the_holder(ask):
    trace = Trace(xtc_offcpu="bpf", **SAMPLED).busy(0, 100, 1, 10)
    lock = "k:futex_wait pthread_mutex_lock get main"
    trace.sample(5, lock, off=True, xtc_duration_ns=50 * MS, xtc_ongoing=True)
    trace.sample(55, lock, off=True, xtc_duration_ns=30 * MS, xtc_queued_ns=4 * MS,
                 xtc_waker_tid=200, xtc_waker_name="flusher")
    trace.sample(88, "get main", off=True, xtc_duration_ns=10 * MS, xtc_preempted=True)
    trace.sample(2, "fsync flush main", tid=200, off=True, xtc_duration_ns=78 * MS)
    got = ask(trace, "explain")
    assert split_ms(got["split"]) == {"running": 10, "blocked": 76, "preempted": 14}
    thread = got["verdict"]["thread"]
    assert (thread["name"], thread["basis"], thread["stack"][0]) == ("flusher", "observed", "fsync")


def test_many_brief_waits_outweigh_one_that_was_long_enough_to_record(ask):
    trace = Trace(xtc_offcpu="bpf", **SAMPLED).busy(0, 100, 1, 30)
    trace.sample(1, "open commit main", off=True, xtc_duration_ns=4 * MS)
    for i in range(30):
        trace.sample(5.1 + i / 10, "open commit main", off=True, xtc_duration_ns=60_000)
    for ms in range(10, 100, 5):
        trace.sample(ms, "fsync commit main", off=True, xtc_duration_ns=60_000)
    assert "in fsync, called from commit" in ask(trace, "explain")["verdict"]["message"]


def test_the_unreported_end_of_a_hang_is_not_running(ask):
    trace = Trace(xtc_offcpu="bpf").start(0, 1).end(1000, xtc_open=True)
    trace.sample(0.01, "nanosleep f", off=True, xtc_duration_ns=900 * MS, xtc_ongoing=True)
    got = ask(trace, "explain")
    assert got["open"] and split_ms(got["split"]) == {"blocked": 900, "unknown": 100}


@pytest.mark.parametrize("blocked_ms, cause", [(3, "disk"), (0.1, "cpu-starvation")])
def test_waiting_for_a_cpu_after_each_block_is_the_blocks_doing(ask, blocked_ms, cause):
    trace = Trace(xtc_offcpu="bpf").busy(0, 100, 1, 5)
    for i in range(10):
        trace.sample(10 * i + 0.1, "fsync commit main", off=True, xtc_duration_ns=9_500_000,
                     xtc_queued_ns=round((9.5 - blocked_ms) * MS))
    assert ask(trace, "explain")["verdict"]["cause"] == cause


@pytest.mark.parametrize("throttled_ms, cause", [(0, "cpu-starvation"), (60, "throttled")])
def test_the_run_queue_clock_tells_starvation(ask, findings, throttled_ms, cause):
    trace = Trace().busy(1, 81, 1, 20)
    for ms, share in ((0, 0), (82, 1)):
        trace.event("XtcThreadTimeEvent", ms, worker_id=0, tid=100, cpu_time_ns=20 * MS * share,
                    queued_ns=60 * MS * share)
        trace.event("XtcThrottleEvent", ms, periods=share, throttled_periods=share,
                    quota_ns=20 * MS,
                    throttled_ns=throttled_ms * MS * share, period_ns=100 * MS)
    got = ask(trace, "explain")
    assert split_ms(got["split"]) == {"running": 20, "preempted": 60}
    assert got["verdict"]["cause"] == cause
    assert (("cpu-throttled", "warning") in graded(findings(trace))) == bool(throttled_ms)


def test_a_span_is_followed_through_every_state(ask):
    trace = Trace().busy(0, 2, 1, 2, loc="a.c:1").span(5, "get", (0, 2), (40, 43), request_id=42)
    trace.event("XtcReapEvent", 30, worker_id=0, task_id=1, detail=1, op="read", io_id=1, result=1,
                latency_ns=28 * MS, unreaped_ns=8 * MS)
    trace.wake(30, 1).busy(30.1, 39.9, 2, 9.8).busy(40, 43, 1, 3)
    for i in range(3):
        trace.busy(100 + i, 100.5 + i, 1, 0.5)
        trace.span(6 + i, "get", (100 + i, 100.5 + i), request_id=i)
    got = ask(trace, "explain", "--field", "request_id=42")
    assert (got["kind"], got["span"], got["duration_ns"]) == ("span", "get", 43 * MS)
    assert split_ms(got["split"]) == {"running": 5, "io_in_kernel": 20, "unreaped": 8, "queued": 10}
    assert got["median"]["count"] == 4 and split_ms(got["median"]["split"]) == {"running": 0.5}
    assert got["verdict"]["cause"] == "outside-wait" and "its read" in got["verdict"]["message"]
    assert ask(trace, "explain", "--span", "get") == got
    assert ask(trace, "explain", "--span", "get", "--at", 101.2)["start_ns"] == at(101)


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


def test_a_span_follows_a_hand_over(ask):
    trace = Trace().busy(0, 2, 1, 2).wake_by(1.5, 2, 1).busy(12, 15, 2, 3, worker=1)
    for kind, ms, task in (("Enter", 0, 1), ("Exit", 2, 1), ("Enter", 12, 2), ("Exit", 15, 2)):
        trace.event(f"Span{kind}:job", ms, worker_id=task - 1, span_id=1, span_name="job")
    got = ask(trace.event("SpanCloseEvent", 15, span_id=1), "explain", "--span", "job")
    assert split_ms(got["split"]) == {"running": 5, "queued": 10}


def test_a_task_that_waits_for_another_names_it(ask):
    trace = Trace().busy(0, 1, 1, 1).busy(50, 52, 2, 2, loc="p.c:1 (producer)")
    got = ask(trace.wake_by(51, 1, 2).busy(53, 54, 1, 1), "explain", "--task", 1)
    assert split_ms(got["split"]) == {"running": 2, "parked": 50, "queued": 2}
    assert got["verdict"]["woken_by"] == {"task": 2, "location": "p.c:1 (producer)"}


def test_time_without_a_wake_is_unknown_and_after_a_yield_is_queued(ask):
    trace = Trace().active(0, 32, 32).start(0, 1).end(1, xtc_end=YIELDED).poll(10, 11, 1)
    got = ask(trace.poll(30, 31, 1), "explain", "--task", 1)
    assert split_ms(got["split"]) == {"running": 3, "queued": 9, "unknown": 20}


def test_a_poll_says_whom_it_delayed(ask):
    trace = Trace().poll(0, 30, 1).wake(5, 2).wake(20, 3).wake(31, 4).wake(6, 5)
    trace.poll(30, 30.5, 2).poll(30.5, 31, 3).poll(32, 33, 4).poll(7, 8, 5, worker=1)
    assert ask(trace, "explain")["delayed"] == {
        "tasks": 2, "total_ns": 35 * MS, "max_ns": 25 * MS, "woken_after": 1,
        "worst": {"task": 2, "location": "a.c:1"}}


@pytest.mark.parametrize("argv, task", [
    (["--at", 20], 1), (["--at", "2027-01-15T08:00:00.020Z"], 1), (["--at", 20, "--worker", 1], 2),
    (["--at", 42.5], 1), (["--at", 500], 4), ([], 1), (["--worker", 1], 2),
    (["--field", "key=k"], 3)])
def test_choosing_the_subject(ask, argv, task):
    trace = Trace().poll(0, 40, 1).poll(15, 25, 2, worker=1).poll(42, 42.9, 3).poll(600, 600.1, 4)
    assert ask(trace.event("Miss", 42.2, worker_id=0, key="k"), "explain", *argv)["task"] == task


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


@pytest.mark.parametrize("level, status", [("info", 1), ("warning", 1), ("CRITICAL", 0)])
def test_fail_on(tmp_path, level, status):
    path = Trace().poll(0, 20, 1).save(tmp_path / "t")
    xtc_tail("flags", path)
    xtc_tail("flags", path, "--fail-on", level, status=status)


@pytest.mark.parametrize("together, cause", [(True, "wake-burst"), (False, "backlog")])
def test_a_burst_is_told_from_a_backlog(findings, together, cause):
    trace = Trace().poll(0, 0.5, 1, loc="b.c:1 (broadcast)")
    for i in range(200):
        trace.wake_by(0.2, 10 + i, 1) if together else trace.wake(0.05 * i, 10 + i)
        trace.poll(0.5 + 0.1 * i, 0.6 + 0.1 * i, 10 + i)
    [found] = findings(trace)
    assert (found["check"], found["cause"], found["count"]) == ("sched-delay", cause, 1)
    assert ("woken by 'broadcast'" in found["message"]) == together


@pytest.mark.parametrize("sched_wait_ms, causes", [(0, {"late-worker"}), (19, {"cpu-starvation"})])
def test_a_wake_for_a_parked_worker(findings, sched_wait_ms, causes):
    trace = Trace().active(0, 1, 1).wake(2, 1).active(22, 23, 1, sched_wait_ms=sched_wait_ms)
    found = findings(trace.poll(22.1, 22.2, 1))
    assert {finding["cause"] for finding in found} == causes
    assert (("kernel-sched-wait", "warning") in graded(found)) == bool(sched_wait_ms)


@pytest.mark.parametrize("in_poll, count, flagged", [
    (True, 6, True), (True, 5, False), (False, 60, False)])
def test_idle_parks_are_not_blocking(findings, in_poll, count, flagged):
    trace = Trace()
    for i in range(count):
        trace.busy(i, i + 0.5, 1, 0.5)
        trace.sample(i + (0.2 if in_poll else 0.7), "futex_wait a b", off=True)
    assert graded(findings(trace)) == [("blocking-calls", "warning")] * flagged


def test_contention_needs_a_tenth_of_the_periods(findings):
    def trace(slow):
        made = Trace()
        for i in range(20):
            made.active(10 * i, 10 * i + 3, 1 if i < slow else 3)
        return made.poll(0, 0.1, 1)
    assert findings(trace(2)) == []
    assert graded(findings(trace(3))) == [("cpu-contention", "warning")]


@pytest.mark.parametrize("depth, severity", [(50, None), (51, "warning"), (501, "critical")])
def test_queue_depth_sums_the_runtimes(findings, depth, severity):
    trace = Trace().poll(0, 0.1, 1)
    for name in "ab":
        trace.event("RuntimeMetricsEvent", 5, runtime_name=name, global_queue_depth=depth)
    assert graded(findings(trace)) == ([("queue-depth", severity)] if severity else [])


def test_rules_on_spans_and_balance(findings):
    trace = Trace().poll(0, 0.9, 1).poll(0, 0.1, 2, worker=1)
    for i in range(21):
        trace.span(1 + i, "item", (0.01 * i, 0.01 * i + (0.5 if i == 20 else 0.005)))
    for i in range(3):
        trace.poll(1 + i, 1.1 + i, 1)
    trace.event("SpanEnter:lost", 3.05, worker_id=0, span_id=99, span_name="lost")
    assert graded(findings(trace)) == [
        ("many-spans-per-poll", "warning"), ("span-duration-outlier", "info"),
        ("unmatched-spans", "info"), ("worker-imbalance", "info")]


@pytest.mark.parametrize("spacing_ms, old_ends, expected", [
    (10, False, [("task-leak", "warning")]), (0.01, False, [("task-leak", "info")]),
    (10, True, [])])
def test_a_leak_is_told_from_a_pool_and_from_turnover(findings, spacing_ms, old_ends, expected):
    trace = Trace().wake(0, 1).poll(0, 0.1, 1).poll(400, 400.1, 1)
    for i in range(40):
        trace.event("TaskSpawnEvent", i * spacing_ms, task_id=10 + i, spawn_loc="s.c:9")
        if old_ends:
            trace.event("TaskTerminateEvent", i * spacing_ms + 1, task_id=1000 + i)
    assert graded(findings(trace)) == expected


def test_failed_submits_and_loss(findings):
    trace = Trace(**{"xtc.lost.no_ring": "3"}).poll(0, 0.1, 1)
    for detail in (16, 4096 + 2):
        trace.event("XtcSubmitFailEvent", 1, worker_id=0, task_id=0, detail=detail)
    messages = [(found["check"], found["message"]) for found in findings(trace)]
    assert [check for check, _ in messages] == ["failed-submit", "failed-submit", "lost-events"]
    assert "errno 16" in messages[0][1] and "2 SQEs" in messages[1][1]


def test_zoom(ask):
    trace = Trace(**{"cpu.profile.frequency_hz": "200"}).busy(0, 0.1, 9, 0.1)
    trace.busy(200, 200.1, 9, 0.1)
    trace.busy(70, 110, 1, 40).running(70, 110, "crunch main").busy(95, 125, 2, 0, worker=1)
    trace.span(1, "query", (80, 100)).span(2, "query", (85, 90)).sample(1, "x", tid=300)
    for ms, depth in ((50, 99), (90, 3), (100, 7)):
        trace.event("QueueSampleEvent", ms, global_queue=(U8, depth))
    [got] = ask(trace, "zoom", 100, 20)["windows"]
    assert [(poll["task"], poll["cpu"]) for poll in got["polls"]] == [(1, "on-CPU"), (2, "off-CPU")]
    assert [round(worker["poll_ns"] / MS) for worker in got["workers"]] == [30, 25]
    keys = ("tid", "state", "estimated_cpu_ns", "top_frame", "mean_gap_ns")
    assert [tuple(row[key] for key in keys) for row in got["threads"]] == [
        (100, "ran", 15 * MS, "crunch", 10 * MS), (101, "off-CPU", 0, None, None),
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
        assert sum(part["ns"] for part in (got.get("split") or {}).values()) == got.get(
            "duration_ns", 0)


def test_a_real_crash_comes_first(tmp_path, monkeypatch):
    # In a sanitized build, the sanitizer's handler would turn the signal into an exit.
    monkeypatch.setenv("ASAN_OPTIONS", "handle_segv=0")
    top = xtc_tail_json("flags", suffer("segv", tmp_path, status=-signal.SIGSEGV).path)["findings"]
    assert graded(top)[0] == ("crash", "critical")
    assert "SIGSEGV in store_to_bad_address" in top[0]["message"] and "doomed" in top[0]["message"]


def test_the_real_off_cpu_poll_is_picked():
    path = shared("dial9-traces/2026-05-15_2f14c03_park-tid.bin.gz")
    got = xtc_tail_json("explain", path)
    assert (got["task"], round(got["duration_ns"] / MS, 2)) == (112, 50.28)
    assert got["verdict"]["off_cpu"] and got["split"]["blocked"]["percent"] > 90
    assert "table of file descriptors" in got["verdict"]["message"]
    assert xtc_tail_json("flags", path)["findings"][0]["task"] == 112


def test_every_real_trace_gets_an_answer():
    for path in shared("dial9-traces").glob("*.gz"):
        assert xtc_tail("flags", path, "--all").stdout.splitlines()[-1].startswith("Next: ")
        if "no-worker" not in path.name:
            split_ms(xtc_tail_json("explain", path)["split"])
            assert xtc_tail_json("zoom", path, 300, 300)["windows"][0]["polls"]


def test_a_new_tasks_wait_hides_no_woken_ones(findings):
    trace = Trace().event("TaskSpawnEvent", 0, task_id=1, spawn_loc="new.c:1").park(0)
    trace.wake(100, 2).unpark(160).poll(160, 160.1, 1).poll(160.1, 160.2, 2).park(160.3)
    [found] = findings(trace)
    assert (found["check"], found["severity"], found["task"]) == ("sched-delay", "critical", 2)


def test_explain_says_when_its_subject_is_not_at_the_time_given(tmp_path):
    trace = Trace().busy(0, 1, 1, 1).span(1, "early", (0.1, 0.9)).busy(9000, 9001, 2, 1)
    path = trace.event("TaskTerminateEvent", 1, task_id=1).save(tmp_path / "t.d9")
    assert "which is 5.00 s before it" in xtc_tail(
        "explain", path, "--task", 2, "--at", 4000).stdout
    assert "ms after it" in xtc_tail("explain", path, "--task", 1, "--at", 500).stdout
    for argv, missing in (([], "poll"), (["--span", "early"], "such span"),
                          (["--task", 1], "such poll")):
        error = xtc_tail("explain", path, "--at", 4000, *argv, status=2).stderr
        assert f"no {missing} is within a second" in error
    assert "the trace runs from" in xtc_tail("explain", path, "--at", 20000, status=2).stderr


def test_samples_that_disagree_are_said_to(ask):
    trace = Trace(**SAMPLED).busy(0, 50, 1, 50).running(0, 20, "std::now burn")
    for ms, name in ((25, "a"), (35, "b"), (45, "c")):
        trace.sample(ms, name)
    verdict = ask(trace, "explain")["verdict"]
    assert "computing in burn" in verdict["message"]
    assert "only the commonest" in verdict["evidence"][0]


def test_zoom_does_not_fold_away_the_longest_wait(tmp_path):
    trace = quiet(Trace(), 60, 0).wake(0.5, 77).poll(30.5, 30.6, 77)
    text = xtc_tail("zoom", trace.save(tmp_path / "t.d9"), 30, 30).stdout
    assert "short polls" in text and "30.00 ms         77" in text
    assert text.endswith(" --task 77\n")


def test_a_worker_that_kept_waking_did_not_stay_parked(findings):
    trace = Trace().busy(0, 0.1, 1, 0.1).wake(1, 2).busy(30, 30.1, 2, 0.1)
    assert "stayed parked" in findings(trace)[0]["message"]
    for ms in (5, 10, 15):
        trace.busy(ms, ms + 0.1, 1, 0.1)
    [found] = findings(trace)
    assert found["cause"] == "late-worker" and "parked 3 times meanwhile" in found["message"]
