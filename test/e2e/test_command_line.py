"""What all commands have in common: their options' spelling, units and JSON conventions."""

import json
import re

import pytest
from harness import xtc_tail, xtc_tail_json
from known import Trace

COMMANDS = re.findall(r"^  (\w+) ", xtc_tail("--help").stdout, re.M)


@pytest.fixture
def trace(tmp_path):
    trace = Trace().busy(0, 1, 1, 1).busy(1500, 1530, 2, 10).running(1500, 1530, "slow main")
    return trace.busy(2000, 2000.3, 0, 0.3).sample(2000.1, "brief main").save(tmp_path / "t.bin")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal(command):
    text = xtc_tail(command, "--help").stdout.partition("\nExample:")[0]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("words, whole", [
    (["--js"], "--json"), (["--fail", "info"], "--fail-on"), (["--fail=info"], "--fail-on")])
def test_an_option_must_be_spelled_out(trace, words, whole):
    error = xtc_tail("flags", trace, *words, status=2).stderr
    assert f"unknown option '{words[0]}'; did you mean {whole}?" in error


def test_a_value_may_look_like_an_abbreviation(trace):
    assert "--j" in xtc_tail("analyze", "--process", "--j", trace, status=2).stderr
    assert xtc_tail_json("analyze", "--sample=1", "--max-segment", "1.5G", trace)["events"]


@pytest.mark.parametrize("argv", [
    "flags", "zoom 1", "strands", "rank", "slice -o -", "export -f csv", "doctor", "report -o r"])
def test_a_field_is_never_ignored(trace, argv):
    command, *rest = argv.split()
    error = xtc_tail(command, trace, *rest, "--field", "a=b", status=2, cwd=trace.parent).stderr
    assert "give --field to explain" in error
    assert "--field" not in xtc_tail(command, "--help").stdout


@pytest.mark.parametrize("time", ["1510", "1510ms", "1.51s", "1510000us"])
def test_a_time_may_have_a_unit(trace, time):
    assert xtc_tail_json("explain", trace, "--at", time)["task"] == 2
    window, = xtc_tail_json("zoom", trace, time, "500us")["windows"]
    assert (window["offset_ms"], window["duration_ns"]) == (1509.5, 1_000_000)


def test_a_length_may_have_a_unit_and_is_no_date(trace):
    assert "brief" in xtc_tail("flamegraph", trace, "--folded", "--min-poll", "200us").stdout
    assert "brief" not in xtc_tail("flamegraph", trace, "--folded", "--min-poll", "400us").stdout
    for wrong in ("-1", "2026-06-15T22:52:25Z"):
        error = xtc_tail("flamegraph", trace, "--min-poll", wrong, status=2).stderr
        assert "such as 500us" in error


def test_slice_takes_the_times_that_other_commands_print(trace, tmp_path):
    ms, ns = tmp_path / "ms.bin", tmp_path / "ns.bin"
    xtc_tail("slice", trace, "--from", 1400, "--to", "1.6s", "-o", ms)
    xtc_tail("slice", trace, "--relative", "--start", 1400_000_000, "--end", "1.6s", "-o", ns)
    assert ms.read_bytes() == ns.read_bytes()
    assert xtc_tail_json("analyze", ms)["polls"]["count"] == 1
    for wrong, says in [(["--from", 1, "--end", 2], "or --start and --end"),
                        (["--from", 2, "--to", 1], "--from is later than --to"),
                        (["--from", 9000], "from 0.000 to 2000.302 ms")]:
        assert says in xtc_tail("slice", trace, *wrong, "-o", ms, status=2).stderr


def test_a_split_has_one_form(trace):
    brief = xtc_tail_json("analyze", trace)["long_polls"][0]["split"]
    whole = xtc_tail_json("explain", trace)["split"]
    assert {key for key in brief if key.endswith("_ns")} < set(whole)
    assert xtc_tail_json("flags", trace)["findings"][0]["split"] == whole
    assert sum(whole.values()) == 30_000_000
    shares = re.findall(r" ([\d.]+)%  ", xtc_tail("explain", trace).stdout)
    assert sum(map(float, shares[:-1])) == pytest.approx(float(shares[-1])) == 100


def test_no_task_is_0(trace):
    lines = xtc_tail("events", trace, "--json", "--name", "WorkerPark").stdout.splitlines()
    assert {json.loads(line)["task"] for line in lines} == {0}


@pytest.mark.parametrize("options, meant", [
    (["--from", "1s", "--until", "2s"], "--to"), (["--since", "2020-01-01", "--to", 2], "--from"),
    (["--from", 1, "--to", 2, "--until", "2s"], None)])
def test_half_of_each_pair_of_times_gets_a_warning(trace, options, meant):
    said = xtc_tail("events", trace, *options, status=None).stderr
    assert re.findall(r"did you mean (--\w+)", said) == ([meant] if meant else [])


def test_what_was_not_measured_is_null(tmp_path):
    known = Trace().busy(1, 2, 1, 1).busy(3, 4, 1, 1)
    known.event("XtcSignalEvent", 5, signal=12, signal_name="SIGUSR2", sender_pid=1)
    path = known.save(tmp_path / "trace")
    got = xtc_tail_json("analyze", path)
    assert got["workers"][0]["max_sched_wait_ns"] is got["incidents"][0]["location"] is None
    assert got["queue"]["global_max"] is got["queue"]["global_mean"] is None
    assert xtc_tail_json("zoom", path, 2)["windows"][0]["expected_samples"] is None
    parks = xtc_tail("export", path, "-f", "csv", "--table", "parks", "-o", "-").stdout
    assert parks.splitlines()[1].endswith(",0,")
