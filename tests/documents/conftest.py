import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def broken_rules():
    """`broken_rules(xml)` lists what the official schematron objects to, warnings included."""
    command = [sys.executable, Path(__file__).with_name("schematron.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as validator:

        def validate(xml):
            validator.stdin.write(xml.hex().encode() + b"\n")
            validator.stdin.flush()
            return json.loads(validator.stdout.readline())

        yield validate
