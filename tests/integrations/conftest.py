import pytest

from tests.support.commands import read_stored_receipts
from tests.support.model_server import ModelServer


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def read_receipts(ledger):
    def read_flushed_receipts():
        ledger.flush()
        return read_stored_receipts(ledger)

    return read_flushed_receipts
