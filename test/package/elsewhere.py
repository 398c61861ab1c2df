"""Builds the project as someone else would: from its last commit, on a machine that has less."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import PLAIN_MALLOC, SOURCE, run

needs_git = pytest.mark.skipif(not (SOURCE / ".git").exists(), reason="needs a git checkout")


def example(heading, language):
    """The code under a heading of docs/building.md."""
    manual = (SOURCE / "docs" / "building.md").read_text()
    section = manual.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    code, = re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    return code


def clone(where):
    """A repository of its own, whose one branch is this checkout's last commit."""
    run("git", "init", "--quiet", "--initial-branch=main", where)
    run("git", "-C", where, "-c", "safe.directory=*", "pull", "--quiet", "--update-shallow",
        "--depth=1", SOURCE.as_uri(), "HEAD")
    return where


def machine_without(where, packages, programs, headers):
    """An environment in which pkg-config and PATH lack these, and including one is an error."""
    def mirror(name, directories, left_out):
        (where / name).mkdir()
        for path in (path for each in directories for path in Path(each).glob("*")):
            link = where / name / path.name
            if not path.name.startswith(left_out) and not link.is_symlink():
                link.symlink_to(path)
        return where / name

    search = run("pkg-config", "--variable=pc_path", "pkg-config").stdout.strip().split(":")
    for header in headers:
        (where / "include" / header).parent.mkdir(parents=True, exist_ok=True)
        (where / "include" / header).write_text("#error this machine has no such header\n")
    # Meson would ask CMake for what pkg-config lacks.
    return {"PATH": mirror("bin", [Path(shutil.which("meson")).parent, *os.defpath.split(":")],
                           (*programs, "cmake")),
            "PKG_CONFIG_LIBDIR": mirror("pkgconfig", search, tuple(packages)),
            "PKG_CONFIG_PATH": "", "CPATH": where / "include", **PLAIN_MALLOC}
