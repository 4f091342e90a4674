import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_pitfall_names_tests_that_exist():
    rows = re.findall(r"^\| \d+ \|.*", (TESTS.parent / "docs" / "pitfalls.md").read_text(), re.MULTILINE)
    assert rows
    for row in rows:
        named = re.findall(r"`([^`]+)::([^`]+)`", row)
        assert named, row
        for file, test in named:
            assert f"\ndef {test}(" in (TESTS / file).read_text(), f"{file}::{test}"
