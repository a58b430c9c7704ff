"""The journal's export as a download."""

from typing import IO

from starlette.responses import Response

from onerater.core.engine import Engine
from onerater.exports.journal import Export, ExportQuery, export_journal
from onerater.web.downloads import download_bytes


def download_journal(engine: Engine, query: ExportQuery) -> tuple[Response, Export]:
    exports: list[Export] = []

    def write(file: IO[bytes]) -> None:
        exports.append(export_journal(engine, query, file))

    response = download_bytes(write, "application/octet-stream")
    [export] = exports
    response.headers["Content-Type"] = export.media_type
    response.headers["Content-Disposition"] = f'attachment; filename="{export.file_name}"'
    return response, export
