"""How long each solution takes, from a fresh kernel in a fresh folder to its last cell.

taskset -c 0,1 tools/private-network .venv/bin/python benchmarks/course.py [--store]

With --store, the solutions keep the outputs of this run.
"""

import re
import subprocess
import sys
from pathlib import Path

from report import Report

LONG_LABS = (6, 9, 10, 11, 12, 17)

if __name__ == "__main__":
    tool = Path(__file__).parents[1] / "tools/notebooks.py"
    command = [sys.executable, tool, "execute" if "--store" in sys.argv else "test"]
    report, times, skipped = Report(), {}, 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        for line in running.stdout:
            skipped += line.startswith("Skipping solutions/")
            if match := re.match(r"solutions/((\d\d)\w+)\.ipynb: (\d+) s", line):
                times[match[1]], limit = int(match[3]), 240 if int(match[2]) in LONG_LABS else 120
                report.at_most(f"{match[1]}: seconds", times[match[1]], limit)
    if running.returncode:
        sys.exit("A solution failed.")
    report.at_most("labs that were skipped", skipped, 0)
    report.at_most("the whole course: minutes", sum(times.values()) / 60, 20)
    sys.exit(report.exit_code)
