from typing import get_args

from onerater.catalog.aggregations import AGGREGATIONS, Aggregation


def test_every_aggregation_that_a_catalog_may_name_has_its_rule():
    assert set(get_args(Aggregation)) == set(AGGREGATIONS)
