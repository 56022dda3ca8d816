"""Fixtures for every test of the real binary."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Belfry, make_class_folders  # noqa: E402

# A script's `&` and nohup leave these ignored, which every process that a test starts would inherit.
# A handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the tests that take minutes, and only those")


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--long")
    left_out = [item for item in items if bool(item.get_closest_marker("long")) != wanted]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def belfry(tmp_path):
    with Belfry(tmp_path) as runner:
        yield runner


@pytest.fixture(scope="module")
def module_belfry(tmp_path_factory):
    """For fixtures that make one run for all of a file's tests."""
    with Belfry(tmp_path_factory.mktemp("module")) as runner:
        yield runner


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Class folders of 8-pixel images: 4 classes, 96 to train on and 28 to validate. Do not change it."""
    return make_class_folders(tmp_path_factory.mktemp("tiny-data"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images that BELFRY_TEST_DATA names."""
    folder = os.environ.get("BELFRY_TEST_DATA")
    if not folder:
        pytest.skip("BELFRY_TEST_DATA does not name a folder of real images")
    return Path(folder).resolve()
