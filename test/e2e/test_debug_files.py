"""`symbolize` on the forms that compilers and distributions give to debug information."""

import os
import shutil

import pytest
from harness import SOURCE, run, xtc_tail
from sampling import Sampled, needs_sampler
from servers import installed
from stores import Mock

pytestmark = needs_sampler

PROGRAM = """
#include <sys/epoll.h>
#include "burn.h"
int main(void)
{
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, 1);
    %s
}
"""
PLAIN = "burn_ms(120);"


def build(where, *options, body=PLAIN, compiler="cc"):
    (where / "main.c").write_text(PROGRAM % body)
    run(installed(compiler), "-O2", "-g", "-Wl,--build-id", *options,
        f"-I{SOURCE}/test/programs", "main.c", "-o", "program", cwd=where)
    return where / "program"


def record(program):
    xtc_tail("record", "-o", program.with_name("trace"), "--", program,
             env={"XTC_TAIL_SAMPLER": "timer", "XTC_TAIL_HZ": 997})
    return program.with_name("trace")


def inlined(trace, *options, **how):
    """The names of the inlined functions that are found, and the warnings."""
    out = trace.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    done = xtc_tail("symbolize", trace, "-o", out, *options, timeout=30, **how)
    return {entry["symbol_name"] for entry in Sampled(out).fields("SymbolTableEntry")
            if entry["inline_depth"] and entry["source_file"].endswith("burn.h")}, done.stderr


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    program = build(tmp_path_factory.mktemp("plain"))
    return program, program.read_bytes(), record(program)


@pytest.fixture
def plain(recorded):
    """A program and its trace. A test may change the file."""
    program, original, trace = recorded
    program.write_bytes(original)
    return program, trace


@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf(tmp_path, version):
    trace = record(build(tmp_path, "-gsplit-dwarf", f"-gdwarf-{version}"))
    assert "burn_ms" in inlined(trace)[0]
    [unit] = tmp_path.glob("*.dwo")
    unit.unlink()
    os.mkfifo(unit)
    assert not inlined(trace)[0]


def test_a_function_that_is_described_inside_another(tmp_path):
    body = "struct Local { DISTINCT static void run() { burn_ms(120); } }; Local::run();"
    assert "burn_ms" in inlined(record(build(tmp_path, body=body, compiler="c++")))[0]


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections_are_read_or_the_reason_is_given(plain, method):
    program, trace = plain
    if run("objcopy", f"--compress-debug-sections={method}", program, status=None).returncode:
        pytest.skip(f"objcopy lacks {method}")
    names, warnings = inlined(trace)
    assert "burn_ms" in names or (method == "zstd" and "zstd" in warnings)


def test_a_remnant_of_debug_information_does_not_end_the_search(tmp_path, plain):
    program, trace = plain
    run("objcopy", "--only-keep-debug", program, tmp_path / "program.debug")
    run("objcopy", "--remove-section=.debug_info", program)
    assert "burn_ms" in inlined(trace, "--debug-dir", tmp_path)[0]


@pytest.mark.parametrize("link", ["shared.debug", "/usr/lib/debug/.dwz/test/shared.debug"])
def test_the_file_that_dwz_shares_among_programs(tmp_path, plain, link):
    program, trace = plain
    shared = program.with_name(link) if "/" not in link else tmp_path / ".dwz/test/shared.debug"
    shared.parent.mkdir(parents=True, exist_ok=True)
    run(installed("dwz"), "-m", shared, "-M", link, program, shutil.copy(program, tmp_path / "b"))
    assert "burn_ms" in inlined(trace, "--debug-dir", tmp_path)[0]
    shared.unlink()
    assert "shared.debug" in inlined(trace, "--debug-dir", tmp_path)[1]


def test_a_shared_file_of_another_build_gives_no_names(tmp_path, plain):
    program, trace = plain
    shared = tmp_path / "shared.debug"
    run(installed("dwz"), "-m", shared, "-M", shared, program, shutil.copy(program, tmp_path / "b"))
    build_id = bytes.fromhex(run("readelf", "-n", shared).stdout.split("Build ID: ")[1].split()[0])
    shared.write_bytes(
        shared.read_bytes().replace(build_id, build_id[::-1]).replace(b"burn_ms", b"another"))
    names, warnings = inlined(trace)
    assert "another" not in names and "shared.debug" in warnings
    shared.unlink()
    os.mkfifo(shared)
    assert "shared.debug" in inlined(trace)[1]


def test_no_debuginfod_server_is_asked(tmp_path, plain):
    program, trace = plain
    run("strip", program)
    with Mock() as server:
        server.fault = lambda _: 404
        env = {"DEBUGINFOD_URLS": server.url, "DEBUGINFOD_CACHE_PATH": tmp_path / "cache"}
        assert not inlined(trace, env=env)[0]
        xtc_tail("record", "-o", tmp_path / "trace", "--", program, env=env)
    assert not server.requests
