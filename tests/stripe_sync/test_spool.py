import tracemalloc

from onerater.stripe_sync.spool import open_spool


def test_items_come_back_in_order_without_being_kept_in_memory():
    tracemalloc.start()
    try:
        with open_spool() as spool:
            for number in range(200):
                spool.add((number, f"{number}".ljust(100_000)), rank=number % 2)
            order = [number for number, text in spool if text == f"{number}".ljust(100_000)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert order == [*range(198, -1, -2), *range(199, 0, -2)]
    assert peak < 5_000_000
