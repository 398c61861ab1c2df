"""libxtc's two formats, written here from their descriptions, and our own XTCL dump."""

import gzip
import random
import struct

import pytest
from d9writer import T0, Writer, at, varint
from harness import BUILD, run, xtc_tail, xtc_tail_json

SPAWN, EXIT, WAKE, RUN, PARK = range(5)
IDLE, KEY, REAP, SUBMIT = range(8, 12)
NAMES = {SPAWN: "TaskSpawnEvent", WAKE: "WakeEventEvent", RUN: "PollStartEvent",
         PARK: "XtcParkEvent", IDLE: "XtcLoopPollEvent", KEY: "XtcParkTaskEvent",
         REAP: "XtcReapEvent", SUBMIT: "XtcSubmitEvent"}
I64, BOOL, POOLED, VARINT, U8 = 1, 3, 7, 9, 11
LOOP, GEN = 1, 40  # from generation 32, ids pass 2^53


def task_id(local):
    return GEN << 48 | LOOP << 32 | local if local else LOOP << 32


def cycle(ms, local, steps=(SUBMIT, REAP, WAKE)):
    """A poll of 5 us and its park, as (ms, kind, local id, detail); the wake is 1 ms later."""
    key = 0x7f0000 + 64 * local
    records = [(ms, RUN, local, 0), (ms + 0.002, SUBMIT, 0, key), (ms + 0.004, KEY, local, key),
               (ms + 0.005, PARK, local, 3), (ms + 0.9, REAP, 0, key), (ms + 1, WAKE, 0, key)]
    return [record for record in records if record[1] in (RUN, KEY, PARK, *steps)]


def history(last_steps, tail_ms=200):
    """Task 1 has 200 healthy cycles and then one with only these steps, while task 2 goes on."""
    records = [(0, SPAWN, 1, 0), (0, SPAWN, 2, 0), (0, SPAWN, 3, 0), (0.1, PARK, 3, 0)]
    for turn in range(200):
        records += cycle(1 + 2 * turn, 1)
    records += cycle(401, 1, last_steps)
    for ms in range(404, 404 + tail_ms, 2):
        records += cycle(ms, 2) + [(ms + 0.5, IDLE, 0, 0)]
    return sorted(records, key=lambda record: record[0])


def xtcl(records, version=3, flags=1):
    data, last = struct.pack("<IIIIQ", 0x5854434C, version, flags, len(records), T0), T0
    for ms, kind, local, detail in records:
        data += bytes([kind, 1]) + b"".join(
            map(varint, (at(ms) - last, LOOP, local, GEN if local else 0, detail)))
        last = at(ms)
    return data


def dial9(records):
    out = Writer()
    out.schema(200, "ClockSyncEvent", [("realtime_ns", VARINT)])
    out.schema(201, "SegmentMetadataEvent", [("service", POOLED), ("backend", POOLED)])
    out.string(1, "xtc-proc").string(2, "io_uring")
    out.frame(200, T0, varint(1_800_000_000 * 10**9)).frame(201, T0, struct.pack("<II", 1, 2))
    layouts = {
        SPAWN: [("task_id", VARINT), ("spawn_loc", POOLED), ("instrumented", BOOL)],
        WAKE: [("waker_task_id", VARINT), ("woken_task_id", VARINT), ("target_worker", U8)],
        RUN: [("worker_id", VARINT), ("local_queue", U8), ("task_id", VARINT),
              ("spawn_loc", POOLED)]}
    for kind in {record[1] for record in records}:
        out.schema(kind, NAMES[kind], layouts.get(
            kind, [("worker_id", VARINT), ("task_id", VARINT), ("detail", I64)]))
    for ms, kind, local, detail in records:
        task, location = varint(task_id(local)), struct.pack("<I", 1)
        out.frame(kind, at(ms), {
            SPAWN: task + location + b"\0", WAKE: b"\0" + varint(detail) + bytes([LOOP]),
            RUN: bytes([LOOP, 0]) + task + location,
        }.get(kind, bytes([LOOP]) + task + struct.pack("<q", detail)))
    return bytes(out.data)


FORMATS = {"xtcl": xtcl, "xtcl-2": lambda records: xtcl(records, 2),
           "xtcl-gzip": lambda records: gzip.compress(xtcl(records)), "dial9": dial9}


def save(where, data):
    (where / "dump").write_bytes(data)
    return where / "dump"


@pytest.mark.parametrize("form", FORMATS)
def test_a_park_ends_the_poll_and_keys_join_the_wakes(form, tmp_path):
    result = xtc_tail_json("analyze", save(tmp_path, FORMATS[form](history((SUBMIT,), 0))))
    assert not result["long_polls"] and result["workers"][0]["polls"] == 201
    assert (result["sched_delay"]["count"], result["sched_delay"]["max_ns"]) == (200, 1_000_000)
    operation, = result["io"]["operations"]
    assert operation["kernel"]["max_ns"] == 898_000 and operation["dispatch"]["count"] == 200


@pytest.mark.parametrize("form", ["xtcl", "dial9"])
@pytest.mark.parametrize("steps, stage", [
    ((), "never-submitted"), ((SUBMIT,), "no-reap"), ((SUBMIT, REAP), "reaped-not-dispatched"),
    ((SUBMIT, REAP, WAKE), "dispatched-not-run")])
def test_only_the_last_park_decides(form, steps, stage, tmp_path):
    result = xtc_tail_json("strands", save(tmp_path, FORMATS[form](history(steps))))
    assert [(row["task"], row["stage"]) for row in result["strands"]] == [(task_id(1), stage)]
    assert task_id(3) in [row["task"] for row in result["waiting"]]
    caught_in_mid_wake = save(tmp_path, FORMATS[form](history(steps, 0)))
    assert not xtc_tail_json("strands", caught_in_mid_wake)["strands"]


@pytest.mark.parametrize("form", ["xtcl", "dial9"])
def test_a_dump_does_not_claim_to_see_the_ring(form, tmp_path):
    result = xtc_tail_json("strands", save(tmp_path, FORMATS[form](history((SUBMIT,)))))
    assert [row["unreaped"] for row in result["strands"]] == [None]


@pytest.mark.parametrize("later_ms, stages", [(0.01, []), (200, ["dispatched-not-run"])])
def test_a_wake_that_crosses_its_workers_park_is_no_strand_yet(later_ms, stages, tmp_path):
    keys_are_ids, worker_park, worker_unpark = 2, 33, 34
    records = [(0, worker_unpark, 0, 0), (0, SPAWN, 1, 0), (1, RUN, 1, 0), (1.1, PARK, 1, 0),
               (1.2, WAKE, 0, GEN << 32 | 1), (1.201, worker_park, 0, 0),
               (1.2 + later_ms, SPAWN, 2, 0)]
    result = xtc_tail_json("strands", save(tmp_path, xtcl(records, flags=1 | keys_are_ids)))
    assert [row["stage"] for row in result["strands"]] == stages


def test_idle_polls_count_as_time_covered(tmp_path):
    records = cycle(0, 1, (SUBMIT,)) + [(ms, IDLE, 0, 0) for ms in (1000, 2000)]
    assert "1 segment, 2.00 s" in xtc_tail("analyze", save(tmp_path, xtcl(records))).stdout


def test_a_park_whose_poll_began_before_the_dump_is_undecided(tmp_path):
    records = [record for record in history(()) if record[0] > 401.003]
    result = xtc_tail_json("strands", save(tmp_path, xtcl(records)))
    assert not result["strands"] and [row["task"] for row in result["undecided"]] == [task_id(1)]


@pytest.mark.parametrize("command", [
    ["events"], ["flags"], ["rank", "--by", "location"], ["zoom", "5"], ["explain"],
    ["slice", "--start", "0", "--end", "9000000", "--relative", "-o", "out"],
    ["export", "--format", "perfetto", "-o", "out"], ["report", "-o", "out"]])
def test_every_command_reads_xtcl(command, tmp_path):
    done = xtc_tail(command[0], save(tmp_path, xtcl(history(()))), *command[1:], cwd=tmp_path)
    assert done.stdout or (tmp_path / "out").stat().st_size


@pytest.mark.parametrize("form", ["xtcl", "dial9"])
def test_a_cut_file_gives_what_came_before_and_says_where(form, tmp_path):
    data = FORMATS[form](history(()))
    done = xtc_tail("analyze", save(tmp_path, data[:len(data) // 2 + 1]), "--json")
    assert "at byte" in done.stderr and '"truncated": true' in done.stdout


@pytest.mark.parametrize("data, reason", [
    (xtcl([])[:10], "inside its header"), (xtcl([], 9), "XTCL version 9")])
def test_a_bad_header_is_refused_by_name(data, reason, tmp_path):
    assert reason in xtc_tail("strands", save(tmp_path, data), status=2).stderr


@pytest.mark.parametrize("form", ["xtcl", "dial9"])
def test_damage_never_crashes_the_reader(form, tmp_path):
    chance, whole = random.Random(4), FORMATS[form](history((SUBMIT,), 20)[-150:])
    for _ in range(40):
        data = bytearray(whole)
        for _ in range(8):
            data[chance.randrange(8, len(data))] = chance.randrange(256)
        assert xtc_tail("strands", save(tmp_path, data), status=None).returncode in (0, 2)


def test_our_dump_parses_as_the_format_says(tmp_path):
    sleepers = BUILD / "docs" / "examples" / "sleepers"
    done = run("sh", "-c", '"$0" . > dump', sleepers, cwd=tmp_path, status=None)
    if not sleepers.exists() or "io_uring is" in done.stderr:
        pytest.skip("needs io_uring")
    assert done.returncode == 0, done.stderr
    data = (tmp_path / "dump").read_bytes()
    magic, version, flags, count, first_ns = struct.unpack_from("<IIIIQ", data)
    assert (magic, version, flags & 1) == (0x5854434C, 3, 1) and first_ns
    kinds, rest = [], iter(data[24:])
    for kind in rest:
        kinds.append(kind)
        assert next(rest) == 1
        for _ in range(5):
            while next(rest) >= 0x80:
                pass
    assert len(kinds) == count
    assert [kinds.count(kind) for kind in (SPAWN, RUN, PARK, WAKE, EXIT)] == [4, 16, 12, 12, 4]
