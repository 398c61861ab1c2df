"""An installed tree, used from outside the checkout."""

import re
import shlex

import pytest
from harness import BUILD, SOURCE, run
from scenarios import PROGRAMS, Recording

EXAMPLE = SOURCE / "docs" / "examples" / "run_queue.c"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    where = tmp_path_factory.mktemp("root")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", where)
    return where


def find(root, name):
    path, = root.rglob(name)
    return path


@pytest.mark.parametrize("compiler, static", [
    ("cc -std=c11 -pedantic", False), ("cc -std=c11", True),
    ("c++ -std=c++11 -pedantic -xc++", False)])
def test_the_example_builds_with_pkg_config_and_records(root, compiler, static, tmp_path):
    env = {"PKG_CONFIG_PATH": find(root, "xtc-tail.pc").parent, "PKG_CONFIG_SYSROOT_DIR": root}
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "xtc-tail",
                env=env).stdout
    run(*compiler.split(), "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror", EXAMPLE,
        *shlex.split(flags), *["-static"] * static, "-o", tmp_path / "example")
    libraries = find(root, "libxtc_tail.so").parent
    run(tmp_path / "example", tmp_path,
        env={"XTC_TAIL_ENABLE": "sched,app", "LD_LIBRARY_PATH": libraries})
    result = Recording(next(tmp_path.glob("*.d9"))).analysis()
    assert result["long_polls"][0]["location"].endswith("(report)")
    assert [span["name"] for span in result["spans"]] == ["render"]


def test_a_program_on_the_loop_links_statically(root, tmp_path):
    if not list(root.rglob("xtc-tail-loop.pc")):
        pytest.skip("the loop was left out of this build")
    env = {"PKG_CONFIG_PATH": find(root, "xtc-tail.pc").parent, "PKG_CONFIG_SYSROOT_DIR": root}
    flags = run("pkg-config", "--static", "--cflags", "--libs", "xtc-tail-loop", env=env).stdout
    run("cc", "-static", EXAMPLE.with_name("sleepers.c"), *shlex.split(flags), "-o", tmp_path / "a")
    run(tmp_path / "a", tmp_path, env={"XTC_TAIL_ENABLE": 1})
    assert Recording(next(tmp_path.glob("*.d9"))).analysis()["workers"][0]["polls"] > 0


def test_the_installed_command_finds_its_preload_library(root, tmp_path):
    run(find(root, "bin/xtc-tail"), "record", "-o", tmp_path,
        PROGRAMS / "loop_scenarios", "epoll_loop")
    assert Recording(tmp_path).analysis()["long_polls"][0]["location"].startswith("tcp ")


@pytest.mark.parametrize("name", ["libxtc_tail.so", "libxtc_tail_preload.so"])
def test_the_recorder_needs_libc_alone(root, name):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", find(root, name)).stdout)
    assert [library for library in needed if not library.startswith("ld-linux")] == ["libc.so.6"]


def test_every_export_is_versioned_and_in_the_manual(root):
    symbols = run("nm", "-D", "--defined-only", find(root, "libxtc_tail.so")).stdout
    exports = re.findall(r" [BDT] (\S+)", symbols)
    manual = "".join(path.read_text() for path in (SOURCE / "docs").glob("*.md"))
    assert len(exports) > 30 and all("@@XTC_" in name for name in exports)
    names = [name.split("@")[0] for name in exports]
    assert [name for name in names if not name.endswith("_") and name not in manual] == []
