"""What a release stored opens, whole, in every later one. test/stored/keep.py adds a release."""

import gzip
import json

import pytest
from harness import SOURCE, xtc_tail, xtc_tail_json

RELEASES = sorted(path for path in (SOURCE / "test" / "stored").glob("*.*.*") if path.is_dir())
STORED = ["segment.d9", "dump.xtcl", "killed.arena"]


def holds(now, then):
    """A later release may add keys."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(
            key in now and holds(now[key], value) for key, value in then.items())
    return now == then


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def opened(release, name, where):
    path = where / name
    path.write_bytes(gzip.decompress((release / f"{name}.gz").read_bytes()))
    if name.endswith(".arena"):
        xtc_tail("snapshot", path, "-o", where / "salvaged")
        return where / "salvaged"
    return path


def test_there_is_a_release_to_hold_to():
    assert RELEASES


@pytest.mark.parametrize("name", STORED)
def test_every_event_is_read_as_its_release_read_it(release, name, tmp_path):
    done = xtc_tail("events", opened(release, name, tmp_path).name, "--json", cwd=tmp_path)
    assert not done.stderr
    now = map(json.loads, done.stdout.splitlines())
    for line in gzip.decompress((release / f"{name}.jsonl.gz").read_bytes()).splitlines():
        then = json.loads(line)
        if name.endswith(".arena") and then["name"] == "SegmentMetadataEvent":
            then["fields"]["entries"].pop("xtc.version", None)  # of the command that salvages
        assert any(holds(event, then) for event in now), f"lost, changed or moved: {then}"


@pytest.mark.parametrize("name", STORED)
def test_the_analysis_finds_what_the_program_did(release, name, tmp_path):
    got = xtc_tail_json("analyze", opened(release, name, tmp_path))
    assert (got["coverage"]["lost_events"], got["coverage"]["truncated"]) == (0, False)
    assert got["tasks"]["spawned"] == 4 and got["long_polls"][0]["duration_ns"] >= 40_000_000
    if name != "dump.xtcl":
        assert {span["name"] for span in got["spans"]} >= {"query"}
        assert got["samples"]["on_cpu"] > 0
        assert {metric["name"] for metric in got["metrics"]} == {
            "requests", "open", "query_ns", "rows"}
