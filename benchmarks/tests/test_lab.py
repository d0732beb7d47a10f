"""Our own subjects still do their tasks. The lab checks each run's answer, tool calls and model calls."""

import subprocess
import sys

import pytest

from benchmarks import environments, lab
from benchmarks.tasks import Invoices, Payments, Task


@pytest.fixture(autouse=True)
def nothing_to_install(monkeypatch):
    monkeypatch.setattr(lab, "python", lambda environment: sys.executable)


@pytest.mark.parametrize(
    ("subject", "way", "task", "model_calls"),
    [
        (lab.ON_SQLITE, "over_http", Invoices(5, tool_delay=0.001), 1),
        (lab.BARE_BATCH, "over_http", Invoices(5), 0),
        (lab.OUR_PLANNER, "over_http", Task(True, 3), 2),
        (lab.OUR_LOOP, "in_process", Task(True, 3), 4),
        (lab.NOW, "in_process", Payments(5, sync=True, previewed=True), 0),
    ],
)
def test_a_subject_does_its_task(subject, way, task, model_calls):
    with lab.Lab(way) as bench:
        assert bench.measure(subject, task)["calls"] == model_calls


def test_a_subject_of_the_last_release_imports_that_and_not_the_checkout():
    if subprocess.run(["git", "cat-file", "-e", environments.RELEASE], cwd=environments.ROOT).returncode:
        pytest.skip("the last release is not in this clone. `git fetch --unshallow` gets it.")
    code = "import benchmarks.subjects.our_payments, planner_core.storage as it; print(it.__file__)"
    with environments.release() as folder:
        where = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environments.VARIABLES, text=True)
        assert where.startswith(folder)
