"""A pytest plugin: nbval gives a cell's output 5 s to arrive, which a busy or emulated machine can miss."""


def pytest_itemcollected(item):
    if hasattr(item, "output_timeout"):
        item.output_timeout = 120
