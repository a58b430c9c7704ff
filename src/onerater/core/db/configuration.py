"""What the embedded PostgreSQL is given in its postgresql.conf, once, when it is created."""

import os
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CACHE_MEGABYTES_MAX = 4096

_CONFIGURATION = """
listen_addresses = ''
port = 5432
unix_socket_directories = '.'
unix_socket_permissions = 0700
timezone = 'UTC'
log_timezone = 'UTC'
fsync = on
# Each event lands on a random page of three indexes, so ingestion slows once they outgrow this.
shared_buffers = {cache}MB
work_mem = 16MB
# After a checkpoint, the first change to each of those pages writes all of it to the log.
max_wal_size = 8GB
checkpoint_timeout = 15min
random_page_cost = 1.1
log_checkpoints = off
# Containers often have only 64 MB of POSIX shared memory.
dynamic_shared_memory_type = sysv
"""


def server_configuration() -> str:
    """Returns the embedded server's settings.

    The cache may grow to a quarter of the memory, as PostgreSQL's manual advises.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Outside a container the file is absent, and without a limit it contains no number.
    with suppress(OSError, ValueError):
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return _CONFIGURATION.format(cache=min(memory // 4 // 2**20, _CACHE_MEGABYTES_MAX))
