"""xtc-tail-trace as a user gets it: installed, found by pkg-config, shared and static."""

import json
import re

import pytest

from harness import BUILD, SOURCE, run
from profiles import Profile

DECLARED = set(re.findall(r"XTC_API [^;(]*?(\w+)\(", (SOURCE / "include/xtc_tail_trace.h")
                          .read_text()))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    if any(option["name"] == "b_sanitize" and option["value"] != "none" for option in options):
        pytest.skip("a sanitized library needs its runtime")
    root = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    return root


@pytest.mark.parametrize("static", [False, True])
def test_the_example_builds_and_runs(root, tmp_path, static):
    directory = next(root.rglob("xtc-tail-trace.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "xtc-tail-trace",
                env={"PKG_CONFIG_PATH": directory, "PKG_CONFIG_SYSROOT_DIR": root}).stdout.split()
    run("cc", "-std=c11", "-Wall", "-Wextra", "-Werror", *["-static"] * static,
        SOURCE / "docs/examples/read_trace.c", *flags, "-o", tmp_path / "example")
    trace = Profile()
    for ms in range(200):
        trace.poll(ms, ms + 0.1, 1)
    path = trace.poll(300, 350, 7, loc="slow.c:3").save(tmp_path / "t.bin")
    printed = run(tmp_path / "example", path, env={"LD_LIBRARY_PATH": directory.parent}).stdout
    assert "worker 0: 201 polls" in printed and "50.000 ms in task 7, slow.c:3" in printed


@pytest.mark.parametrize("name, option", [("libxtc_tail_trace.so", "--dynamic"),
                                          ("libxtc_tail_trace.a", "--extern-only")])
def test_it_exports_the_header_and_nothing_else(root, name, option):
    listing = run("nm", "--defined-only", option, next(root.rglob(name))).stdout
    assert set(re.findall(r" [B-Z] (\w+)", listing)) == DECLARED and len(DECLARED) > 10


def test_the_header_compiles_as_cxx(root):
    run("c++", "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-x", "c++",
        next(root.rglob("xtc_tail_trace.h")))
