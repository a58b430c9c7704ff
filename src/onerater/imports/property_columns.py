"""The columns of a usage file that hold events' properties, such as `properties.country`."""

import re
from collections.abc import Mapping

from onerater.catalog.model import Meter
from onerater.spreadsheets import Row, Table
from onerater.spreadsheets.evidence import AmbiguousError
from onerater.spreadsheets.records import column_key

PROPERTY_COLUMN = re.compile(r"properties\s*[._\s-]\s*(.+)", re.IGNORECASE)


class PropertyColumns:
    def __init__(self, table: Table, meters: Mapping[str, Meter]) -> None:
        self._table, self._meters = table, meters
        matches = filter(None, map(PROPERTY_COLUMN.fullmatch, table.columns))
        self._as_written = {match[0]: match[1] for match in matches}
        self._by_meter: dict[str, dict[str, str]] = {}

    def read(self, row: Row, meter: str) -> dict[str, str] | None:
        names = self._by_meter.get(meter)
        if names is None:
            names = self._names_for(meter)
        return {name: row.cells[column] for column, name in names.items()} if names else None

    def _names_for(self, meter: str) -> dict[str, str]:
        """Names each column's property, in the catalog's spelling if it is a dimension."""
        if meter not in self._meters:
            return self._as_written
        dimensions = self._meters[meter].dimensions
        spellings = {column_key(name): name for name in dimensions}
        names = {
            column: name if name in dimensions else spellings.get(column_key(name), name)
            for column, name in self._as_written.items()
        }
        for absent in dimensions:
            if absent not in names.values():
                self._refuse_lookalikes(meter, absent)
        self._by_meter[meter] = names
        return names

    def _refuse_lookalikes(self, meter: str, dimension: str) -> None:
        """Refuses a column that seems to hold the dimension: ignored, it would change the price."""
        key = column_key(dimension)
        for column in self._table.unknown_columns:
            name = column_key(column)
            if name in (key, "properties") or (name.startswith("prop") and name.endswith(key)):
                raise AmbiguousError(
                    f"The column {column!r} would not be read, and {dimension} is a dimension of "
                    f"{meter}. Put it in a column named properties.{dimension}, or remove this one."
                )
