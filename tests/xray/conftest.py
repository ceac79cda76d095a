import pytest

from rdmalab import vnic
from tests.xray.lab import Lab


@pytest.fixture
def nic(virtual_nic):
    """A fresh card from the kit's own plugin, free of this user's memlock limit."""
    vnic.find(virtual_nic.name).set(memlock_bytes=-1)
    return virtual_nic


@pytest.fixture
def lab(nic):
    with Lab(nic) as made:
        yield made
