import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from desk import Desk, Stock  # noqa: E402


@contextlib.contextmanager
def scratch(mode):
    """Unlike tmp_path, another user can reach it."""
    with tempfile.TemporaryDirectory(prefix="xtc-tail-test-") as name:
        os.chmod(name, mode)
        with contextlib.ExitStack() as stack:
            yield Path(name), stack


@pytest.fixture(scope="session")
def stock():
    with scratch(0o755) as (where, stack):
        yield Stock(where, stack)


@pytest.fixture
def desk(stock):
    with scratch(0o777) as (where, stack):
        yield Desk(stock, where, stack)
