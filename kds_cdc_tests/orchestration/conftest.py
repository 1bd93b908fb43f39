import os
import shutil

import pytest

from kds_cdc.orchestration.instance import open_instance
from kds_cdc.settings import Settings
from kds_cdc_tests.commands import kds
from kds_cdc_tests.orchestration.support import EVENTS, SHEET


@pytest.fixture(autouse=True)
def _environment_is_restored():
    """`kds-cdc --demo` changes the environment of the process that it runs in."""
    saved = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(saved)


@pytest.fixture
def instance(home):
    with open_instance(Settings.load()) as instance:
        yield instance


@pytest.fixture
def landed(home):
    """The service capture in landing, and no further."""
    from kds_cdc.backends import Backends
    from kds_cdc.catalog.batches import unobserved
    from kds_cdc.layers.landing_raw.intake import drain

    kds("tenants", "import", SHEET)
    (home / "inbox").mkdir(exist_ok=True)
    shutil.copy2(EVENTS, home / "inbox")
    drain(Backends(Settings.load()), unobserved, until_empty=True)


@pytest.fixture
def loaded(home):
    """The service capture, taken through every layer."""
    kds("tenants", "import", SHEET)
    kds("ingest", EVENTS)
