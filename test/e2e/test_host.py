"""The recorder under forks, failing disks, lost rights and other things that hosts do."""

import os
import signal
import stat
import subprocess
import time

import pytest
from harness import clean_env, command, run
from scenarios import PROGRAMS, Recording, copy_for_anyone, needs_root, play, unprivileged

ALL_OF_THEM = list(range(30000))


def record(scenario, where, **options):
    return play("host_scenarios", scenario, where, **options)


def in_own_mounts(setup, after="true"):
    """A wrapper that runs shell commands around the program, in a mount namespace of its own."""
    wrapper = ["unshare", "--mount"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if run(*wrapper, "true", status=None).returncode:
        pytest.skip("needs a mount namespace")
    return [*wrapper, "sh", "-ec", f'{setup}; "$@"; {after}', "sh"]


def test_a_hundred_thousand_threads_leave_the_process_flat(tmp_path):
    trace = record("hundred_thousand_threads", tmp_path, timeout=400)
    for key in ("mappings", "descriptors", "claimed"):
        assert trace.said[key][1] == trace.said[key][0], key
    assert trace.said["resident_kb"][1] - trace.said["resident_kb"][0] < 512

    name, seen = None, []
    for event in trace.events("XtcThread", "XtcApp"):
        if event["name"] == "XtcThreadEvent":
            name = event["fields"]["name"]
        else:
            seen.append(event["fields"]["detail"])
            assert name == f"brief-{seen[-1]}"
    # The first threads' rings were never needed again.
    assert seen[0] < 16 and seen[-100:] == list(range(99900, 100000))


def test_a_hook_in_a_threads_last_moments_leaks_no_ring_or_signal_stack(tmp_path):
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "trace", "XTC_TAIL_RING": "64K"}
    trace = record("hooks_as_threads_end", tmp_path, env=env)
    assert trace.said["threads"] == [0]
    for key in ("mappings", "claimed"):
        assert trace.said[key][1] == trace.said[key][0], key
    assert (len(trace.details()), trace.said["lost"]) == (200 * 3, [200 * 2])


@pytest.mark.parametrize("shm", [False, True])
def test_children_forked_under_load_have_their_own_identity(shm, tmp_path):
    trace = record("forks_under_load", tmp_path, env={"XTC_TAIL_SHM": tmp_path if shm else ""})
    processes = {each["process"]: each["pid"] for each in trace.analysis()["processes"]}
    events = trace.events("XtcApp")
    assert len(processes) == len(events) == 30
    assert all(e["fields"]["detail"] == processes[e["process"]] for e in events)
    assert {e["fields"]["name"] for e in events} == {"from child"}
    assert {f["kind"] for f in Recording(tmp_path / "busy").fields("XtcApp")} == {1}


def test_vfork_posix_spawn_and_daemon_exit_cleanly(tmp_path):
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "trace"}
    trace = record("other_ways_to_fork", tmp_path, env=env)
    assert sorted(Recording(path).details() for path in trace.segments()) == [[1, 3], [2]]
    assert trace.done.stderr == ""


@pytest.mark.parametrize("shm", [False, True])
def test_no_byte_reaches_a_reused_descriptor(shm, tmp_path):
    env = {"XTC_TAIL_SHM": tmp_path if shm else ""}
    assert record("descriptors_are_reused", tmp_path, env=env).details() == list(range(20))
    assert (tmp_path / "victim").stat().st_size == 0


def check_recovery(trace, cause):
    assert len(trace.segments()) == len(list(trace.path.iterdir())) == 2
    assert [Recording(path).details() for path in trace.segments()] == [
        ALL_OF_THEM[:100], ALL_OF_THEM[100:]]
    line, = trace.done.stderr.splitlines()
    assert line.startswith("xtc-tail: cannot spill to ") and line.endswith(cause)


@pytest.mark.parametrize("scenario, cause", [
    ("file_size_limit", "File too large"), ("directory_removed", "No such file or directory")])
def test_the_spill_after_a_failure_holds_what_that_would_have(scenario, cause, tmp_path):
    check_recovery(record(scenario, tmp_path), cause)


def test_a_read_only_directory(open_dir):
    program, = copy_for_anyone(open_dir, PROGRAMS / "host_scenarios")
    run("mkdir", open_dir / "trace", **unprivileged())
    trace = play(program, "directory_read_only", open_dir, **unprivileged())
    check_recovery(trace, "Permission denied")


def test_a_full_disk(tmp_path):
    wrapper = in_own_mounts("mount -t tmpfs -o size=1M none trace", "cp -a trace kept")
    done = record("disk_full", tmp_path, wrapper=wrapper).done
    check_recovery(Recording(tmp_path / "kept", done), "No space left on device")


@pytest.mark.parametrize("size, fails", [("64K", 1), ("9M", 1), ("32M", 0)])
def test_a_small_arena_filesystem_gives_no_sigbus(size, fails, tmp_path):
    wrapper = in_own_mounts(f"mkdir shm; mount -t tmpfs -o size={size} none shm",
                            'test -z "$(ls shm)"')
    env = {"XTC_TAIL_ENABLE": "sched,app", "XTC_TAIL_SHM": "shm"}
    trace = record("fills_three_rings", tmp_path, wrapper=wrapper, env=env)
    assert trace.analysis()["event_counts"]["XtcAppEvent"] == 150000
    assert trace.said["failed"] == [fails]
    assert trace.done.stderr.count("\n") == trace.done.stderr.count("anonymous memory") == fails


def test_the_arena_file_outlives_sigkill(tmp_path):
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_SHM": tmp_path, "XTC_TAIL_MODE": "0660"}
    record("killed", tmp_path, env=env, status=-signal.SIGKILL)
    arena, = tmp_path.glob("*.arena")
    assert stat.S_IMODE(arena.stat().st_mode) == 0o660
    with arena.open("rb") as file:
        assert file.read(8) == b"XTCARENA"


def test_an_untrusted_counter_is_not_used(tmp_path):
    source = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    wrapper = in_own_mounts(f"echo hpet >source; mount --bind source {source}")
    before_ns = time.monotonic_ns()
    trace = record("directory_removed", tmp_path, wrapper=wrapper)
    times = [event["time_ns"] for event in trace.events("XtcApp")]
    assert trace.metadata()["xtc.clock"] == "clock_gettime"
    assert trace.details() == ALL_OF_THEM and before_ns < times[0] < times[-1] < time.monotonic_ns()


@needs_root
@pytest.mark.parametrize("mode, failures", [(0o777, 0), (0o755, 2)])
def test_after_dropping_root_spills_work_or_one_line_says_why(mode, failures, open_dir):
    (open_dir / "trace").mkdir()
    (open_dir / "trace").chmod(mode)
    trace = record("drops_root", open_dir)
    assert trace.said["failures"] == [failures]
    assert trace.details() == ALL_OF_THEM[:100 if failures else None]
    lines = trace.done.stderr.splitlines()
    assert ["Permission denied" in line for line in lines] == ([True] if failures else [])


@needs_root
def test_spills_work_in_an_empty_root(tmp_path):
    assert [Recording(path).details() for path in record("changes_root", tmp_path).segments()] == [
        list(range(first, first + 10)) for first in (0, 10, 20)]


def test_a_dump_survives_a_broken_pipe_and_fills_a_full_one(tmp_path):
    done = subprocess.run(command(PROGRAMS / "host_scenarios", "dump_to_pipes"), env=clean_env(),
                          stdout=subprocess.PIPE, check=True)
    (tmp_path / "dump").write_bytes(done.stdout)
    assert Recording(tmp_path / "dump").details() == ALL_OF_THEM


def test_eight_directories_are_remembered_however_they_are_spelled(tmp_path):
    record("many_directories", tmp_path)
    for i in range(8):
        held = [Recording(path).details() for path in Recording(tmp_path / f"d{i}").segments()]
        assert held == [list(range(10)), list(range(10, 20))] + ([] if i else [[]])


@pytest.mark.parametrize("enable", ["sched,app", "off"])
def test_both_calls_fit_a_16_kib_signal_stack(enable, tmp_path):
    trace = record("small_signal_stack", tmp_path, env={"XTC_TAIL_ENABLE": enable})
    assert len(trace.fields("XtcOpenSpan")) == (enable != "off")


def test_the_exit_spill_goes_where_the_environment_said(tmp_path):
    env = {"XTC_TAIL_ENABLE": ' "Sched, APP"\r', "XTC_TAIL_DIR": "'new/dir' ",
           "XTC_TAIL_SERVICE": "Billing\r", "XTC_TAIL_MODE": "660"}
    said = record("exits_in_another_directory", tmp_path, env=env, umask=0o077).said
    trace = Recording(tmp_path / "new" / "dir")
    assert (said["threads"], said["sources"]) == ([1], [17])
    assert trace.details() == list(range(10))
    assert trace.metadata().items() >= {"service": "Billing", "xtc.reason": "exit"}.items()
    assert stat.S_IMODE(trace.segments()[0].stat().st_mode) == 0o660


def test_relative_paths_stay_fixed_when_the_environment_is_read_again(tmp_path):
    (tmp_path / "shm").mkdir()
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "out", "XTC_TAIL_SHM": "shm"}
    elsewhere = record("reads_the_environment_again_elsewhere", tmp_path, env=env).path
    assert Recording(tmp_path / "out").details() == list(range(10))
    assert [*elsewhere.iterdir(), *(tmp_path / "shm").iterdir()] == []


def test_what_is_printed_to_a_closed_stream_stays_out_of_segments(tmp_path):
    assert record("prints_to_a_closed_stream", tmp_path).details() == ALL_OF_THEM


@pytest.mark.parametrize("env", [
    {}, {"XTC_TAIL_ENABLE": "app"}, {"XTC_TAIL_DIR": "trace"},
    {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "trace", "XTC_TAIL_SPILL_ON": "none"}])
def test_no_file_or_thread_unless_asked_for(env, tmp_path):
    trace = record("exits_in_another_directory", tmp_path, env=env)
    assert (trace.said["threads"], trace.done.stderr) == ([1], "")
    assert list(tmp_path.rglob("*")) == [trace.path]


@pytest.mark.parametrize("name, value", [
    ("ENABLE", "sched,bogus"), ("RING", "big"), ("MEMORY", "-1"), ("MODE", "999"), ("STALL", "5"),
    ("SPILL_ON", "KILL"), ("HZ", "0"), ("SAMPLER", "magic\nmore"), ("BUDGET", "1X")])
def test_a_bad_setting_gives_one_line_and_the_default(name, value, tmp_path):
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "trace", f"XTC_TAIL_{name}": value}
    trace = record("exits_in_another_directory", tmp_path, env=env)
    line, = trace.done.stderr.splitlines()
    assert f"XTC_TAIL_{name}" in line and value.split()[0] in line
    assert len(trace.segments()) == (name != "ENABLE")


@needs_root
def test_a_setuid_program_ignores_the_environment(open_dir):
    if os.statvfs(open_dir).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary directory is mounted nosuid")
    program, = copy_for_anyone(open_dir, PROGRAMS / "host_scenarios")
    os.chmod(program, 0o4755)
    env = {"XTC_TAIL_ENABLE": "app", "XTC_TAIL_DIR": "trace"}
    trace = play(program, "exits_in_another_directory", open_dir, env=env, **unprivileged())
    assert (trace.said["sources"], trace.segments()) == ([0], [])
