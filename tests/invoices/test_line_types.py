import re
from typing import get_args

import pytest

from onerater.invoices.line_types import LineKind, LineType


@pytest.mark.parametrize(("column", "closed_type"), [("type", LineType), ("kind", LineKind)])
def test_the_schema_allows_exactly_the_values_that_the_code_knows(books, column, closed_type):
    [(check,)] = books.sql(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = %s",
        [f"invoice_lines_{column}_check"],
    )
    assert set(re.findall(r"'(\w+)'", check)) == set(get_args(closed_type))
