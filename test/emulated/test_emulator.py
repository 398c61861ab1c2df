"""That the emulated machine is the one that is meant, and what it can run of skipped tests."""

import signal

import pytest
from harness import run
from sampling import in_order, sample
from scenarios import PROGRAMS
from trouble import incidents, reasons, suffer


def test_pages_are_64_kib_and_return_addresses_are_signed():
    shown = run(PROGRAMS / "hook_scenarios", status=2, env={"QEMU_SET_ENV": "LD_SHOW_AUXV=1"})
    vector = dict(line.split()[:2] for line in shown.stdout.splitlines())
    has_pointer_authentication = int(vector["AT_HWCAP:"], 16) >> 30 & 1
    assert (vector["AT_PAGESZ:"], has_pointer_authentication) == ("65536", 1)


@pytest.mark.parametrize("scenario, number", [("ill", signal.SIGILL), ("abrt", signal.SIGABRT)])
def test_a_crash_is_spilled_though_without_its_stack(scenario, number, tmp_path):
    trace = suffer(scenario, tmp_path, status=-number)
    crash, = incidents(trace.path)
    assert (crash["signal"], crash["location"]) == (number.name, "doomed")
    assert reasons(trace) == ["crash"] and trace.details() == list(range(100))


def test_stacks_pass_through_fibers_and_handlers(open_dir):
    trace = sample("odd_stacks", open_dir)
    on_fiber, in_handler = trace.under("spins"), trace.under("under_handler")
    assert on_fiber and all(stack[1:3] == ("fiber_main", "spins") for stack in on_fiber)
    assert in_handler and all(
        in_order(stack, "main", "odd_stacks", "raise", "handler") for stack in in_handler)
