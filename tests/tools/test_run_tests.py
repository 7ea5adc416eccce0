"""The runner must never call a run good that was not: these use real cmocka and pytest."""

import subprocess
import sys

import pytest

from tools import run_tests
from tools.run_tests import Counts, Part

CMOCKA = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <cmocka.h>
static void good(void **state) {}
static void other(void **state) { %s; }
int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(good), cmocka_unit_test(other)};
    return cmocka_run_group_tests(tests, NULL, NULL) || %d;
}
"""


@pytest.fixture(autouse=True)
def own_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(run_tests, "LOGS", tmp_path)


@pytest.mark.parametrize(
    "body, status_at_exit, closing_line",
    [
        ("", 0, "4 passed, 0 failed"),
        ("fail()", 0, "3 passed, 1 failed"),
        ("skip()", 0, "3 passed, 1 failed"),
        ("exit(0)", 0, "3 passed, 1 failed"),
        ("", 1, "4 passed, 1 failed"),  # as after a leak report
    ],
)
def test_unit_tests_are_added_up(tmp_path, capsys, body, status_at_exit, closing_line):
    sources = {tmp_path / "a": CMOCKA % ("", 0), tmp_path / "b": CMOCKA % (body, status_at_exit)}
    for program, source in sources.items():
        compiler = ["gcc", "-xc", "-", "-lcmocka", "-o", program]
        subprocess.run(compiler, input=source, text=True, check=True)
    status = run_tests.main([str(program) for program in sources])
    assert capsys.readouterr().out.splitlines()[-1] == closing_line
    assert status == (0 if closing_line.endswith(" 0 failed") else 1)


@pytest.mark.parametrize(
    "body, arguments, expected",
    [
        ("pass", [], Counts(2, 0)),
        ("pass", ["-q", "-k", "good"], Counts(1, 0)),
        ("print('=== 9 passed in 1.00s ===')", ["-s"], Counts(2, 0)),
        ("assert False", [], Counts(1, 1)),
        ("pytest.skip('why')", [], Counts(1, 1)),
        ("pytest.xfail('why')", [], Counts(1, 1)),
        ("os._exit(0)", [], Counts(0, 1)),
        ("pass", ["-k", "nothing_matches"], Counts(0, 1)),
        ("syntax error", [], Counts(0, 1)),
    ],
)
def test_pytest_outcomes_are_counted(tmp_path, body, arguments, expected):
    tests = tmp_path / "test_sample.py"
    tests.write_text(f"import os, pytest\ndef test_good(): pass\ndef test_other(): {body}\n")
    command = [sys.executable, "-m", "pytest", str(tests), *arguments]
    part = Part("sample", command, run_tests.count_pytest)
    assert run_tests.run_part(part, live=False).counts == expected
