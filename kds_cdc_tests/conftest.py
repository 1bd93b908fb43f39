import os

import pytest
from hypothesis import given
from hypothesis.strategies import none

from kds_cdc.backends import Backends
from kds_cdc.settings import Settings
from kds_cdc.support import interpreter
from kds_cdc_tests.rig.isolation import isolate

isolate(keep_aws=bool(os.getenv("KDS_CDC_TEST_AWS")))

pytest_plugins = ["kds_cdc_tests.rig.fixtures", "kds_cdc_tests.rig.sampling"]


def pytest_collection_finish():
    """As the commands do. The collector would otherwise walk all that the imports have made, again and again."""
    # Hypothesis's first test looks for what refers to its generator, and would not find a frozen object.
    given(none())(lambda _: None)()
    interpreter.tune()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty installation on the embedded back ends, which child processes inherit."""
    monkeypatch.setenv("KDS_CDC_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def backends(home):
    return Backends(Settings.load())
