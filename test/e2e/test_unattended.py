"""Debian's redis under the preload library, with nothing but environment settings."""

import contextlib
import signal
import subprocess

import pytest
from harness import XTC_TAIL, clean_env
from scenarios import MS, Recording
from servers import connect, free_port, installed
from trouble import PRELOAD, incidents, reasons, settings, threads, until


def try_connect(port):
    with contextlib.suppress(ConnectionRefusedError):
        return connect(port)


@contextlib.contextmanager
def redis(where, **extra):
    port = free_port()
    argv = [installed("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "",
            "--enable-debug-command", "yes", "--logfile", "log"]
    env = clean_env(**settings(where, **{"enable": "1", "LD_PRELOAD": PRELOAD} | extra))
    with subprocess.Popen(argv, cwd=where, env=env) as server:
        try:
            with until(lambda: try_connect(port)) as client:
                client.sendall(b"PING\r\n")
                assert client.recv(100) == b"+PONG\r\n"
                yield server, client
        finally:
            server.kill()


def test_a_frozen_redis_writes_its_stack_before_it_wakes(tmp_path):
    trace = Recording(tmp_path / "trace")
    with redis(tmp_path, spill_on="stall", stall="250ms") as (_, client):
        client.sendall(b"DEBUG SLEEP 2\r\n")
        assert client.recv(100) == b"+OK\r\n"
        until(lambda: len(trace.segments()) >= 2)
    during, after = (incidents(segment)[-1] for segment in trace.segments()[-2:])
    assert not during["ended"] and 250 * MS <= during["duration_ns"] < 2000 * MS
    assert "debugCommand" in during["stack"] and "aeMain" in during["stack"]
    assert after["ended"] and after["duration_ns"] >= 2000 * MS
    trace.d9check()


@pytest.mark.parametrize("extra", [
    {}, {"enable": "all", "sampler": "timer", "spill_on": "crash,stall,full", "stall": "1s"}])
def test_a_crashed_redis_gives_a_segment_and_its_own_report(extra, tmp_path):
    # Its report ends with a test of all its memory, ours included. That scribbles on glibc's rseq
    # area too, and so kills even an unrecorded redis if it is preempted just then.
    with redis(tmp_path, memory="16M", GLIBC_TUNABLES="glibc.pthread.rseq=0",
               **extra) as (server, client):
        assert ("xtc-tail" in threads(server.pid)) == bool(extra)
        client.sendall(b"DEBUG SEGFAULT\r\n")
        assert server.wait(60) == -signal.SIGSEGV
    log = (tmp_path / "log").read_text()
    assert "REDIS BUG REPORT END" in log and "debugCommand" in log
    assert "MEMORY ERROR" not in log
    trace = Recording(tmp_path / "trace")
    assert reasons(trace) == ["crash"]
    crash, = incidents(trace.path)
    assert crash["location"].startswith("tcp 127.0.0.1:") and "debugCommand" in crash["stack"]


def test_a_redis_that_crashes_under_record_finishes_its_report(tmp_path):
    port = free_port()
    argv = [XTC_TAIL, "record", "-o", "trace", installed("redis-server"), "--bind", "127.0.0.1",
            "--port", str(port), "--save", "", "--enable-debug-command", "yes", "--logfile", "log"]
    env = clean_env(GLIBC_TUNABLES="glibc.pthread.rseq=0")
    with subprocess.Popen(argv, cwd=tmp_path, env=env) as record:
        try:
            with until(lambda: try_connect(port)) as client:
                client.sendall(b"DEBUG SEGFAULT\r\n")
                assert record.wait(60) == 128 + signal.SIGSEGV
        finally:
            record.terminate()
    log = (tmp_path / "log").read_text()
    assert "REDIS BUG REPORT END" in log and "MEMORY ERROR" not in log
    crash, = incidents(tmp_path / "trace")
    assert "debugCommand" in crash["stack"]


def test_redis_still_shuts_down_its_own_way_after_a_spill_on_term(tmp_path):
    with redis(tmp_path, spill_on="TERM,exit") as (server, _):
        server.terminate()
        assert server.wait(60) == 0
    assert reasons(Recording(tmp_path / "trace")) == ["signal", "exit"]
