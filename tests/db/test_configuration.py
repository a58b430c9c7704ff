import os

import pytest

from onerater.core.db import configuration

GIGABYTE = 2**30


@pytest.mark.parametrize(
    ("machine", "container_limit", "cache"),
    [
        (2 * GIGABYTE, None, "512MB"),
        (2 * GIGABYTE, "max\n", "512MB"),
        (64 * GIGABYTE, None, "4096MB"),
        (64 * GIGABYTE, f"{GIGABYTE}\n", "256MB"),
    ],
)
def test_the_cache_is_a_quarter_of_the_memory_that_we_may_use(
    machine, container_limit, cache, tmp_path, monkeypatch
):
    limit = tmp_path / "memory.max"
    if container_limit:
        limit.write_text(container_limit)
    monkeypatch.setattr(configuration, "_CONTAINER_LIMIT", limit)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": machine // 4096, "SC_PAGE_SIZE": 4096}.get)
    assert f"shared_buffers = {cache}\n" in configuration.server_configuration()
