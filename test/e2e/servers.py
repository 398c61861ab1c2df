"""Real servers on loopback, run plainly or under `xtc-tail record`."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from harness import XTC_TAIL, clean_env


def installed(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return path or pytest.skip(f"needs {name}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


@contextlib.contextmanager
def serving(argv, port, trace=None, stop=signal.SIGTERM, **options):
    """Yields the process once it listens, and leaves its `log` and `returncode` afterwards."""
    recorder = [XTC_TAIL, "record", "-o", trace, "--"] if trace else []
    process = subprocess.Popen([str(arg) for arg in recorder + argv], env=clean_env(), text=True,
                               stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                               start_new_session=True, **options)
    try:
        deadline = time.monotonic() + 60
        while True:
            with contextlib.suppress(ConnectionRefusedError), connect(port):
                break
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        yield process
        process.send_signal(stop)
        process.log = process.communicate(timeout=60)[1]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
