"""interrupt.py COMMAND...: runs `xtc-tail serve` or `ship` until it has done its job."""

import http.client
import re
import subprocess
import sys
import time
from pathlib import Path


def await_page(process):
    port = re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1]
    connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
    connection.request("GET", "/")
    assert connection.getresponse().status == 200
    connection.close()


def await_delivery(process):
    spool, deadline = Path(process.args[2]), time.monotonic() + 60
    while any(spool.glob("*.d9")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def main(argv):
    assert argv[1] == "serve" or any(Path(argv[2]).glob("*.d9")), "there is nothing to ship"
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            (await_page if argv[1] == "serve" else await_delivery)(process)
        finally:
            process.terminate()
            process.communicate()
    return process.returncode


sys.exit(main(sys.argv[1:]))
