"""A pytest plugin that deselects the `guest_only` tests outside a guest, however pytest is run."""

import os

import pytest


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if "TASKTRAIL_TEST_GUEST" in os.environ:
        return
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("guest_only")])
    items[:] = [item for item in items if not item.get_closest_marker("guest_only")]
