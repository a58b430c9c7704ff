"""The client installed without the server, as an application has it."""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_pip_takes_the_client_and_the_whole_product_for_two_builds_of_one_package():
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert (client["name"], client["version"]) == (whole["name"], whole["version"] + "+client")
    assert client["requires-python"] == whole["requires-python"]
    assert set(client["dependencies"]) < set(whole["dependencies"])


@pytest.mark.slow
def test_the_client_alone_is_small_and_sends_usage(books, serve, api_key, tmp_path):
    folder = tmp_path / "application"
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*install, "-c", ROOT / "constraints.txt", ROOT / "client"], check=True)

    [packages] = folder.glob("lib/*/site-packages")
    assert sum(path.stat().st_size for path in packages.rglob("*")) < 6_000_000
    assert {path.name for path in (packages / "onerater").iterdir()} == {
        *("__init__.py", "__pycache__", "client", "errors.py", "py.typed")
    }

    books.catalog()
    environment = {"ONERATER_URL": serve("--no-worker").url, "ONERATER_API_KEY": api_key}
    printed = subprocess.check_output([python, ROOT / "examples/send_usage.py"], env=environment)
    assert printed == b"1500 envelopes: 15.00 EUR\n"
    assert books.sql("SELECT count(*), sum(value) FROM events") == [(3, 1500)]
