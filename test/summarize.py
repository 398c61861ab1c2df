"""summarize.py BUILD_DIR...: totals the single tests inside Meson's, and says what was skipped."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

CHECK = re.compile(r"^\d+%: Checks: (\d+), Failures: (\d+), Errors: (\d+)$", re.MULTILINE)
PYTEST = re.compile(r"^(\d+ \w+(?:, \d+ \w+)*) in [\d.]+s", re.MULTILINE)
RESULTS = {"OK": "passed", "SKIP": "skipped"}


def count(test):
    output = test.get("stdout", "")
    found = Counter()
    if match := CHECK.search(output):
        checks, failures, errors = map(int, match.groups())
        found.update(passed=checks - failures - errors, failed=failures + errors)
    elif match := PYTEST.search(output):
        for number, outcome in map(str.split, match.group(1).split(", ")):
            found["failed" if outcome.startswith("error") else outcome] += int(number)
    result = RESULTS.get(test["result"], "failed")
    found[result] = max(found[result], 1)
    return found


totals = Counter()
for build in sys.argv[1:]:
    logs = Path(build, "meson-logs").glob("testlog*.json")
    for line in (line for log in logs for line in log.read_text().splitlines()):
        test = json.loads(line)
        totals += count(test)
        for skip in re.findall(r"^SKIP.*", test.get("stdout", ""), re.MULTILINE):
            print(f"{build}: {skip}")
print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
