"""These tests share the harness and the fixtures of test/e2e."""

import runpy
import sys
from pathlib import Path

E2E = Path(__file__).resolve().parents[1] / "e2e"
sys.path.append(str(E2E))

shared = runpy.run_path(str(E2E / "conftest.py"))
pytest_sessionfinish, open_dir = shared["pytest_sessionfinish"], shared["open_dir"]
installed = runpy.run_path(str(E2E / "installed.py"))["installed"]
