"""What libcurl does, and leaves undone, with proxies, slow names and servers that answer early."""

import contextlib
import os
import random
import socket
import socketserver
import threading

import pytest
from harness import XTC_TAIL, run, xtc_tail
from stores import contents, need_network, segment, spill


@pytest.fixture
def spool(tmp_path):
    need_network()
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


@contextlib.contextmanager
def answering(answer, host="127.0.0.1"):
    """A server that sends `answer(head, stream)` once it has a request's head. Yields both."""
    heads = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")))
            status = answer(heads[-1], self.rfile)
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                             % status)

    with socketserver.TCPServer((host, 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1], heads
        finally:
            server.shutdown()


def take_body(head, stream):
    stream.read(int(head.partition(b"Content-Length: ")[2].split(b"Expect")[0]))
    return 200


def large(spool):
    segment().string(0, random.Random(1).randbytes(1 << 20)).save(spool / "a.d9")
    return contents(spool)


def with_hosts(file, *more):
    """Runs a command that looks names up in this file alone."""
    file.with_name("nsswitch").write_text("hosts: files\n")
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", *more, "sh", "-c",
               'mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf && shift && '
               'exec "$@"', file, file.with_name("nsswitch")]
    if run(*wrapper, "true", status=None).returncode:
        pytest.skip("needs mount namespaces")
    return wrapper


def test_a_server_that_cannot_be_asked_first_gets_the_body_at_once(spool):
    large(spool)
    with answering(lambda head, stream: 417 if b"Expect" in head else take_body(head, stream)) as (
            port, heads):
        xtc_tail("ship", spool, "--to", f"http://127.0.0.1:{port}", "--once", timeout=20)
    assert len(heads) == 2 and not contents(spool)


def test_an_answer_before_the_body_is_no_acknowledgement(spool):
    originals = large(spool)
    with answering(lambda *_: 200) as (port, _):
        done = xtc_tail("ship", spool, "--to", f"http://127.0.0.1:{port}", "--once", status=2)
    assert "before it had" in done.stderr and contents(spool) == originals


@pytest.mark.parametrize("status", [403, 407])
def test_a_proxy_that_refuses_the_tunnel_is_a_setup_error(spool, status):
    spill(spool, 2)
    with answering(lambda *_: status) as (port, heads):
        done = xtc_tail("ship", spool, "--to", f"https://127.0.0.1:{port}", "--once", status=2,
                        env={"https_proxy": f"http://me:hunter2@127.0.0.1:{port}"})
    assert f"the proxy answered HTTP {status}" in done.stderr and "hunter2" not in done.stderr
    assert len(heads) == 1 and heads[0].startswith(b"CONNECT")


def test_a_hosts_second_address_is_tried_within_the_timeout(tmp_path, spool):
    spill(spool)
    (tmp_path / "hosts").write_text("127.0.0.1 store.test\n127.0.0.2 store.test\n")
    wrapper = [*with_hosts(tmp_path / "hosts"), "env", "RESOLV_MULTI=on"]
    with answering(take_body, "127.0.0.2") as (port, heads):
        # A listener whose queue is full lets a connection hang.
        with socket.create_server(("127.0.0.1", port), backlog=0) as deaf:
            with socket.create_connection(deaf.getsockname()):
                run(*wrapper, XTC_TAIL, "ship", spool, "--to", f"http://store.test:{port}",
                    "--once", "--timeout", "1s")
    assert len(heads) == 1


def test_a_lookup_that_hangs_does_not_outlast_the_grace(tmp_path, spool):
    spill(spool)
    os.mkfifo(tmp_path / "hosts")
    done = run(*with_hosts(tmp_path / "hosts", "--net"), "timeout", "--preserve-status", "-k", 20,
               1, XTC_TAIL, "ship", spool, "--to", "http://store.test", "--timeout", "200ms",
               "--grace", "100ms")
    assert "1 not delivered" in done.stdout + done.stderr
