"""The verdicts that real rings cannot be made to give on time, from made-up tables."""

import pytest
from d9writer import Writer, at, encode, typed
from harness import xtc_tail, xtc_tail_json

NOW = 5000
READ = 22
DEFER_TASKRUN, MISSED, WAITED_ON, MORE = 1 << 13, 2, 8, 2


def segment(out=None, now=NOW):
    out = out or Writer().unpark(0).poll(1, 2, task=9)
    return out.identify(now, xtc_reason="call", xtc_live_tasks="1")


def task(out, stage="parked", wait="io", detail=READ, since=3, now=NOW):
    return out.event("XtcInFlightEvent", now, task_id=1, spawn_loc="a.c:1", since_ns=at(since),
                     spawned_ns=at(0), worker_id=0, wait_detail=detail, stage=stage, wait=wait)


def verdict(out, where):
    result = xtc_tail_json("strands", out.save(where / "trace.d9"))
    row, = [row.get("stage", kind) for kind in ("strands", "waiting", "undecided")
            for row in result[kind]]
    return row


def with_io(out, ring, io, now=NOW):
    ring = {"uring": 0, "worker_id": 0, "live": 1, "polled_ns": at(3), "thread": "running"} | ring
    # Not out.event(), which has another use for the name `notes`.
    out.schema(99, "XtcUringEvent", [(name, typed(value)[0]) for name, value in ring.items()])
    out.frame(99, at(now), b"".join(encode(*typed(value)) for value in ring.values()))
    out.event("XtcInFlightIoEvent", now, **{
        "task_id": 1, "io_id": 1, "uring": 0, "opcode": READ, "op": "read", "since_ns": at(3)} | io)
    return task(out, now=now)


@pytest.mark.parametrize("ring, io, expected", [
    ({"waiting": 1}, {"stage": "submitted", "file": 1}, "no-reap"),
    ({"waiting": 1}, {"stage": "submitted"}, "waiting"),
    ({"notes": MISSED}, {"stage": "submitted", "file": 1}, "undecided"),
    ({"live": 0}, {"stage": "submitted"}, "undecided"),
    ({"setup_flags": DEFER_TASKRUN}, {"stage": "submitted"}, "undecided"),
    ({"waiting": 1}, {"stage": "completed"}, "waiting"),
    ({"notes": WAITED_ON}, {"stage": "completed"}, "no-reap"),
    ({"thread": "sleeping"}, {"stage": "completed"}, "no-reap"),
    ({"thread": "gone"}, {"stage": "completed"}, "no-reap"),
    ({}, {"stage": "completed"}, "undecided"),
    ({}, {"stage": "reaped", "flags": MORE}, "undecided")])
def test_an_old_operation(ring, io, expected, tmp_path):
    assert verdict(with_io(segment(), ring, io), tmp_path) == expected


def test_a_second_snapshot_settles_a_completion(tmp_path):
    first = with_io(segment(now=3000), {}, {"stage": "completed"}, now=3000)
    first.save(tmp_path / "first.d9")
    second = with_io(segment(Writer()), {}, {"stage": "completed"})
    second.save(tmp_path / "second.d9")
    assert [row["stage"] for row in xtc_tail_json("strands", tmp_path)["strands"]] == ["no-reap"]


@pytest.mark.parametrize("wait, deadline, expected", [
    ("timer", NOW + 1, "waiting"), ("timer", NOW - 5, "waiting"), ("timer", 100, "no-reap"),
    ("message", 100, "no-reap"), ("io", 0, "undecided")])
def test_a_task_without_a_ring(wait, deadline, expected, tmp_path):
    assert verdict(task(segment(), wait=wait, detail=at(deadline)), tmp_path) == expected


@pytest.mark.parametrize("other_woken, expected", [(10, "waiting"), (30, "dispatched-not-run")])
def test_a_backlog_is_no_strand_until_the_task_is_overtaken(other_woken, expected, tmp_path):
    out = Writer().unpark(0).wake(other_woken, 2).poll(NOW - 10, NOW - 9, task=2)
    assert verdict(task(segment(out), stage="woken", wait="", since=20), tmp_path) == expected


def test_a_trace_without_a_table_says_that_it_cannot_decide(tmp_path):
    path = Writer().poll(1, 2, task=1).save(tmp_path / "trace.d9")
    assert "cannot decide" in xtc_tail("strands", path).stdout
    assert not xtc_tail_json("strands", path)["decided"]
