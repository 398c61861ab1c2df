"""Reports a file whose tests were all skipped to Meson as skipped, not as passed."""

MESON_SKIP = 77


def pytest_sessionfinish(session, exitstatus):
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == 0 and stats.get("skipped") and not stats.get("passed"):
        session.exitstatus = MESON_SKIP
