import os
import re
from contextlib import closing
from importlib.util import find_spec

import pytest

from error_ledger import Ledger
from tests.support.commands import ROOT
from tests.support.postgres_server import PASSWORD, PostgresServer, find_postgres_bin_directory
from tests.support.remotes import Database, Repository


@pytest.fixture(autouse=True)
def home_directory(isolated_environment, tmp_path):
    """An empty home directory, so that git has no identity."""
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture(scope="session")
def postgres_server():
    if not find_postgres_bin_directory() or not find_spec("psycopg"):
        reason = "requires the PostgreSQL server binaries (apt install postgresql) and the postgres extra"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def database(postgres_server):
    return Database(postgres_server)


@pytest.fixture
def create_sync_role(database):
    """A function that creates a role with the SQL in docs/sync.md, and returns its URL."""
    name = database.url.rpartition("/")[2]
    [grants] = re.findall(r"```sql\n(CREATE ROLE.*?)```", (ROOT / "docs" / "sync.md").read_text(), re.DOTALL)

    def create_role():
        database.execute_sql(grants.replace("ledger_sync", f"{name}_ci").replace("choose-one", PASSWORD))
        return database.server.build_url(name, f"{name}_ci:{PASSWORD}")

    return create_role


@pytest.fixture
def git_remote(tmp_path):
    return Repository(tmp_path / "remote.git")


@pytest.fixture(params=["git_remote", "database"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def create_ledger(tmp_path, notices):
    """A function that creates a ledger in a separate directory, as another machine would have."""

    def create_named_ledger(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return Ledger(tmp_path / name / "errors.jsonl", notify=notices.append)

    return create_named_ledger


@pytest.fixture
def first_ledger(create_ledger):
    return create_ledger("first_ledger")


@pytest.fixture
def second_ledger(create_ledger):
    return create_ledger("second_ledger")
