"""`pyproject.toml` lists what the product imports, and nothing that it does not use."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

# Loaded by Starlette for forms, by zoneinfo and by Uvicorn.
USED_WITHOUT_AN_IMPORT = {"python-multipart", "tzdata", "httptools", "uvloop"}
# Parts of psycopg and pydantic, which choose their versions.
PARTS_OF_ANOTHER = {"psycopg-pool", "pydantic-core"}


def name_in(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_the_declared_dependencies_are_the_ones_in_use():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    graph = grimp.build_graph("onerater", include_external_packages=True, cache_dir=None)
    modules = {name.partition(".")[0] for name in graph.modules}
    owners = packages_distributions()
    imported = {
        name_in(owners[name][0]) for name in modules - sys.stdlib_module_names - {"onerater"}
    }
    declared = set(map(name_in, project["dependencies"]))
    assert declared == imported - PARTS_OF_ANOTHER | USED_WITHOUT_AN_IMPORT
