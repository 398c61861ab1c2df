"""These tests share the fixtures of test/e2e."""

import runpy
from pathlib import Path

open_dir = runpy.run_path(str(Path(__file__).resolve().parents[1] / "e2e/conftest.py"))["open_dir"]
