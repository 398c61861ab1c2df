"""Debian's own servers, recorded as they are."""

import http.client
import os
import signal
import socket

import pytest
from harness import run
from scenarios import MS, Recording
from servers import connect, free_port, installed, serving

NGINX_CONF = """
daemon off; worker_processes 2; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port} reuseport; location / {{ return 200 "$uri"; }} }}
}}
"""

NODE_SERVER = """
require("http").createServer((request, response) => {
    if (request.url === "/7") require("child_process").execSync("sleep 0.3");
    response.end(request.url);
}).listen(+process.argv[1], "127.0.0.1");
"""


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    where, port = tmp_path_factory.mktemp("redis"), free_port()
    argv = [installed("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "",
            "--enable-debug-command", "yes"]
    with serving(argv, port, where / "trace", cwd=where) as server:
        run("redis-benchmark", "-h", "127.0.0.1", "-p", port, "-n", 20000, "-t", "set,get", "-q")
        with connect(port) as client, socket.create_server(("127.0.0.1", 0)) as silent:
            replies = client.makefile("rb")
            for command, reply in [
                    ("SET k v", b"+OK"), ("DEBUG SLEEP 0.2", b"+OK"), ("BGSAVE", b"+Background"),
                    (f"MIGRATE 127.0.0.1 {silent.getsockname()[1]} k 0 150", b"-IOERR")]:
                client.sendall(command.encode() + b"\r\n")
                assert replies.readline().startswith(reply)
    assert server.returncode == 0 and "none lost" in server.log
    trace = Recording(where / "trace")
    trace.connection = f"tcp 127.0.0.1:{port}"
    return trace


def test_redis_loses_nothing_and_its_slow_commands_come_first(redis):
    result = redis.analysis()
    sleep, migrate = result["long_polls"][:2]
    assert sleep["duration_ns"] >= 200 * MS and migrate["duration_ns"] >= 150 * MS
    assert sleep["location"] == migrate["location"] == redis.connection
    assert sleep["task"] == migrate["task"]
    assert result["coverage"]["lost_events"] == 0
    assert result["sched_delay"]["count"] >= 40000


def test_redis_segments_pass_d9check(redis):
    redis.d9check()


def fetch_pages(port):
    replies = []
    for i in range(40):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", f"/{i}")
        replies.append(connection.getresponse().read().decode())
        connection.close()
    return replies


def use_cache(port):
    replies = []
    for i in range(40):
        with connect(port) as client, client.makefile("rb") as lines:
            client.sendall(f"set k 0 0 {len(str(i))}\r\n{i}\r\nget k\r\n".encode())
            replies.append([lines.readline() for _ in range(4)][2].decode().strip())
    return replies


def compare(make_argv, exercise, where, stop=signal.SIGTERM):
    """Run a server plainly and recorded; it must answer and end alike. Returns the analysis."""
    outcomes = []
    for trace in (None, where / "trace"):
        port = free_port()
        with serving(make_argv(port), port, trace, stop, cwd=where) as server:
            replies = exercise(port)
        status = server.returncode
        outcomes.append((replies, 128 - status if status < 0 else status))
    assert outcomes[0] == outcomes[1] and len(set(replies)) == 40
    recording = Recording(trace)
    result = recording.analysis()
    polls = {each["location"]: each["polls"] for each in result["locations"]}
    assert polls[f"tcp 127.0.0.1:{port}"] >= 40 and polls[f"tcp listener 127.0.0.1:{port}"] >= 1
    assert (result["coverage"]["lost_events"], result["polls"]["unended"]) == (0, 0)
    return recording, result


def test_nginx_workers_that_drop_root(open_dir):
    def make_argv(port):
        (open_dir / "nginx.conf").write_text(NGINX_CONF.format(port=port))
        return [installed("nginx"), "-p", open_dir, "-c", "nginx.conf", "-e", "stderr"]

    recording, result = compare(make_argv, fetch_pages, open_dir, signal.SIGQUIT)
    assert len({worker["process"] for worker in result["workers"] if worker["polls"]}) == 2
    recording.d9check()


def test_memcached_threads(tmp_path):
    def make_argv(port):
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        return [installed("memcached"), "-l", "127.0.0.1", "-p", port, "-U", 0, "-t", 3, *user]

    recording, result = compare(make_argv, use_cache, tmp_path)
    assert sum(worker["polls"] >= 10 for worker in result["workers"]) == 4
    recording.d9check()


def test_node_with_a_synchronous_child(tmp_path):
    recording, result = compare(
        lambda port: [installed("node"), "-e", NODE_SERVER, port], fetch_pages, tmp_path)
    worst = result["long_polls"][0]
    assert worst["duration_ns"] >= 300 * MS and worst["location"].startswith("tcp 127")
    assert result["tasks"]["peak_alive"] < 20
    recording.d9check()
