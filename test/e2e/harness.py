"""Where the built programs are, and how tests run them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("XTC_TEST_BUILD", SOURCE / "build"))
SHARED = Path(os.environ.get("XTC_TEST_SHARED", SOURCE.parent / "shared"))
XTC_TAIL = Path(os.environ.get("XTC_TEST_COMMAND", BUILD / "tools" / "cli" / "xtc-tail"))


def clean_env(**extra):
    """The environment without the developer's own recorder, AWS and proxy settings."""
    env = {key: value for key, value in os.environ.items()
           if not key.startswith(("XTC_TAIL_", "AWS_")) and not key.lower().endswith("_proxy")}
    return env | {key: str(value) for key, value in extra.items()}


def run(*argv, status=0, env=None, timeout=120, **options):
    """Run a command to its end and check its exit status, unless `status` is None."""
    done = subprocess.run(
        [str(arg) for arg in argv], env=clean_env(**(env or {})), timeout=timeout,
        capture_output=True, text=True, errors="backslashreplace", **options)
    assert status is None or done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def xtc_tail(*argv, **options):
    return run(XTC_TAIL, *argv, **options)


def xtc_tail_json(*argv, **options):
    return json.loads(xtc_tail(*argv, "--json", **options).stdout)


def shared(relative):
    """A path in the reference material beside the checkout; skips the test without it."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path
