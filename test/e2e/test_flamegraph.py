"""flamegraph: each filter, merging, and the diff."""

import pytest

from harness import shared, xtc_tail, xtc_tail_json
from profiles import Profile


def folded(*argv):
    lines = xtc_tail("flamegraph", "--folded", *argv).stdout.splitlines()
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return (Profile()
            .start(0, 1, loc="net.c:1").sample(1, "main/a").end(2)
            .start(10, 1, loc="net.c:1").enter(11, 5, "get", request=42).sample(12, "main/b")
            .enter(13, 6, "get_all").sample(14, "main/b/c").exit(15, 6).exit(16, 5)
            .sample(17, "main/read/k_sched", off=True).sample(18, "main/d").end(20)
            .start(30, 2, 1, loc="disk.c:9").sample(31, "main/e", 1).sample(45, "main/f", 1)
            .whole_span(40, 50, "flush", 2).end(60, 1)
            .sample(61, "main/epoll/k_sched", off=True).sample(62, "bg/g", 255, thread="bg")
            .save(tmp_path_factory.mktemp("flame") / "t.bin"))


@pytest.mark.parametrize("options, leaves", [
    ("", "abcdefg"),
    ("--task 1", "abcd"),
    ("--worker 1", "ef"),
    ("--location DISK", "ef"),
    ("--span get", "bc"),
    ("--span get_*", "c"),
    ("--span flush", "f"),
    ("--span flush --min-poll 1", "f"),
    ("--span flush --worst-poll", "f"),
    ("--field request=42", "bc"),
    ("--min-poll 2", "bcdef"),
    ("--min-poll 10", "ef"),
    ("--worst-poll", "ef"),
    ("--task 1 --worst-poll", "bcd"),
    ("--from 12 --to 31", "bcde"),
    ("--from 2027-01-15T08:00:00.045Z", "fg"),
    ("--leaf b", "b"),
    ("--frame b --task 1", "bc"),
    ("--task 1 --min-poll 5 --span get --from 13 --location net --worker 0 --frame main", "c"),
])
def test_filter(trace, options, leaves):
    assert "".join(sorted(stack[-1] for stack in folded(trace, *options.split()))) == leaves


def test_off_cpu_leaves_out_idle_parks(trace):
    assert folded(trace, "--off-cpu", "--leaf", "read") == {"main;read;k_sched": 1}
    assert folded(trace, "--off-cpu") == {"main;read;k_sched": 1}
    assert len(folded(trace, "--off-cpu", "--idle")) == 2


def test_by_thread_and_reverse(trace):
    assert folded(trace, "--from", 62, "--by-thread", "--reverse") == {"bg;g;bg": 1}


def test_off_cpu_is_weighted_by_time_and_cut_to_the_window(tmp_path):
    path = (Profile().start(0, 1).sample(1, "a", length_ms=0.5).sample(2, "a", length_ms=0.5)
            .sample(10, "b", length_ms=30).sample(41, "", length_ms=2)
            .sample(44, "b", length_ms=1, xtc_preempted=True).end(50).save(tmp_path / "t.bin"))
    assert folded(path, "--off-cpu") == {
        "b": 30000, "a": 1000, "[no stack]": 2000, "[preempted];b": 1000}
    assert folded(path, "--off-cpu", "--from", 20, "--to", 25) == {"b": 5000}
    assert "34.00 ms off the CPU" in xtc_tail("flamegraph", path, "--off-cpu").stdout


def test_an_empty_result_says_what_there_is(trace):
    done = xtc_tail("flamegraph", trace, "--task", 2, "--span", "get")
    assert not done.stdout and "7 on-CPU and 2 off-CPU" in done.stderr
    assert "of the 2 samples" in done.stderr and "--span" in done.stderr


def test_traces_merge_by_name_and_recursion_counts_once(tmp_path):
    Profile("one").sample(1, "f/f/g").save(tmp_path / "1.bin")
    Profile("two").sample(1, "h").sample(2, "f/f/g").sample(3, "f").save(tmp_path / "2.bin")
    got = xtc_tail_json("flamegraph", tmp_path)
    assert [(n["name"], n["depth"], n["total"]) for n in got["nodes"]] == [
        ("all", 0, 4), ("f", 1, 3), ("f", 2, 2), ("g", 3, 2), ("h", 1, 1)]
    assert {f["name"]: (f["self"], f["total"]) for f in got["functions"]} == {
        "g": (2, 2), "f": (1, 3), "h": (1, 1)}


def test_diff_compares_shares(tmp_path, trace):
    base = Profile().sample(1, "m/old").sample(2, "m/same").save(tmp_path / "base")
    now = Profile()
    for ms, stack in enumerate(["m/same", "m/same", "m/new", "m/new"]):
        now.sample(ms, stack)
    argv = ("flamegraph", now.save(tmp_path / "now"), "--diff", base)
    assert xtc_tail(*argv, "--folded").stdout.splitlines() == [
        "m;same 1 2", "m;new 0 2", "m;old 1 0"]
    rows = [line.split() for line in xtc_tail(*argv).stdout.splitlines()]
    assert ["+50.0?", "0.0%", "50.0%", "new"] in rows
    assert ["-50.0?", "50.0%", "0.0%", "old"] in rows
    assert not any("same" in row for row in rows)

    timed = Profile().start(0, 1).sample(1, "a", length_ms=1).end(3).save(tmp_path / "timed")
    refusal = xtc_tail("flamegraph", timed, "--diff", trace, "--off-cpu", status=2)
    assert "do not compare" in refusal.stderr


def test_names_stay_text(tmp_path):
    path = Profile().sample(1, "[u8; 4]/a\n\x1b[2J").save(tmp_path / "t.bin")
    assert folded(path) == {r"[u8: 4];a\x0a\x1b[2J": 1}
    assert "\x1b" not in xtc_tail("flamegraph", path).stdout


def test_a_real_trace():
    path = shared("dial9-traces/2026-05-15_2f14c03_park-tid.bin.gz")
    assert sum(folded(path).values()) == xtc_tail_json("analyze", path)["samples"]["on_cpu"]
    text = xtc_tail("flamegraph", path, "--off-cpu", "--task", 112, "--worst-poll").stdout
    assert "50.28 ms poll of task 112" in text and "__GI___socket" in text


@pytest.mark.parametrize("options, expected", [
    ("--task 1 --span get --from 1 --to 20 --sample 9 --max-segment 1M",
     "flamegraph --sample 9 --max-segment 1048576 --off-cpu --task 1 --span get --from 1.000 "
     "--to 20.000"),
    ("--worker 0 --location net --min-poll 2 --field request=42",
     "flamegraph --off-cpu --worker 0 --field request=42 --location net --min-poll 2.000"),
    ("--off-cpu --from 10 --to 20", "zoom 15.000 6"),
    ("--off-cpu --task 1 --worker 0", "explain --task 1 --worker 0")])
def test_the_next_command_keeps_the_filters(trace, options, expected):
    argv = xtc_tail("flamegraph", trace, *options.split()).stdout.splitlines()[-1].split()[2:]
    assert " ".join(argv[:1] + argv[2:]) == expected
    xtc_tail(*argv)


def test_a_file_is_reported(trace, tmp_path):
    text = xtc_tail("flamegraph", trace, "-o", tmp_path / "f.html").stdout
    assert text.startswith("Wrote 7 samples to ") and "\nNext: xtc-tail " in text


@pytest.mark.parametrize("scale, doubted", [(1, True), (30, False)])
def test_a_diff_marks_what_may_be_chance(tmp_path, scale, doubted):
    for name, leaves in (("before", "aaaaabbbbb"), ("after", "aaaaaaabbb")):
        profile = Profile().start(0, 1)
        for ms, leaf in enumerate(leaves * scale):
            profile.sample(ms + 1, "main/" + leaf)
        profile.end(1000).save(tmp_path / name)
    text = xtc_tail("flamegraph", tmp_path / "after", "--diff", tmp_path / "before").stdout
    assert "+20.0" in text and ("+20.0?" in text) == doubted == ("chance" in text)


def test_analyze_adds_up_stacks_that_it_would_show_alike(tmp_path):
    profile = Profile().start(0, 1)
    for ms, stack in enumerate(["main/sum"] * 2 + [f"main/read/k_{i}" for i in range(3)]):
        profile.sample(ms + 1, stack)
    text = xtc_tail("analyze", profile.end(9).save(tmp_path / "t.bin")).stdout
    assert [line.split()[-5:] for line in text.splitlines() if "%  " in line and " < " in line] == [
        ["3", "60.0%", "read", "<", "main"], ["2", "40.0%", "sum", "<", "main"]]
