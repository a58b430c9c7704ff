import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.documents.official_rules import FACTUR_X, check_schema, rules_of


@pytest.fixture(scope="session")
def broken_rules():
    """`broken_rules(xml, rules)` lists what an official schematron objects to, warnings too."""
    command = [sys.executable, Path(__file__).with_name("schematron.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as validator:

        def validate(xml, rules=FACTUR_X):
            validator.stdin.write(f"{rules} {xml.hex()}\n".encode())
            validator.stdin.flush()
            return json.loads(validator.stdout.readline())

        yield validate


@pytest.fixture
def objections_to(broken_rules, request):
    """`objections_to(xml, format)` checks its schema, and lists what any of its rules refuse."""

    def validate(xml, format):
        check_schema(xml, format)
        rules = rules_of(format, lambda: request.getfixturevalue("samples"))
        return [objection for each in rules for objection in broken_rules(xml, each)]

    return validate
