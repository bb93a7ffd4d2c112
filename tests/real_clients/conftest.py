import pytest

from tests.real_clients.sandbox import NODE_MODULES, Sandbox


@pytest.fixture
def sandbox(tmp_path):
    assert NODE_MODULES.is_dir(), "The clients are not installed. Run `make test-clients`."
    with Sandbox(tmp_path) as started_sandbox:
        yield started_sandbox
