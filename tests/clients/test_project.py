"""`get_project` is equal for all clones and worktrees, and contains no directory name or credential."""

import hashlib

import pytest

from error_ledger.clients.project import get_project, normalize_remote
from tests.support.commands import run_git


@pytest.fixture
def repository(tmp_path):
    run_git("init", "shop", cwd=tmp_path)
    run_git("commit", "--allow-empty", "-m", "first", cwd=tmp_path / "shop")
    return tmp_path / "shop"


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/Acme/Shop.git",
        "https://user:p@ss/word@github.com/acme/shop/",
        "https://github.com/acme/shop?token=secret",
        "git@github.com:acme/shop.git",
        "git@github.com-work:acme/shop.git",
        "ssh://git@ssh.github.com:443/acme/shop.git",
    ],
)
def test_remote_spellings_are_equal(url):
    assert normalize_remote(url) == "github.com/acme/shop"


@pytest.mark.parametrize(
    "url", ["", "https://github.com/..git", "/home/dev/shop", "../shop", "file:///srv/shop.git", r"C:\Users\dev\shop"]
)
def test_local_path_is_not_a_remote(url):
    assert normalize_remote(url) == ""


def test_remote_in_home_directory_is_hashed():
    assert normalize_remote("build.example.test:/home/dev/shop.git").startswith("build.example.test/path:")


@pytest.mark.parametrize("has_remote", [True, False])
def test_clones_worktrees_and_deleted_subdirectories_share_a_project(repository, has_remote):
    if has_remote:
        run_git("remote", "add", "mirror", "https://example.test/mirror", cwd=repository)
        run_git("remote", "add", "origin", "git@example.test:acme/shop.git", cwd=repository)
    run_git("worktree", "add", "../worktree", cwd=repository)
    run_git("clone", ".", "../clone", cwd=repository)
    project = get_project(str(repository))
    assert project.startswith("example.test/acme/shop" if has_remote else "commit:")
    for name in ("worktree", "clone", "shop/deleted"):
        assert get_project(str(repository.parent / name)) == project


def test_remote_abbreviation_is_expanded(repository):
    run_git("config", "url.https://example.test/.insteadOf", "ex:", cwd=repository)
    run_git("remote", "add", "origin", "ex:acme/shop", cwd=repository)
    assert get_project(str(repository)) == "example.test/acme/shop"


def test_missing_directory_uses_the_stated_remote_or_a_hash():
    digest = hashlib.sha256(b"/missing/shop").hexdigest()
    assert get_project("/missing/shop", "https://example.test/acme/shop.git") == "example.test/acme/shop"
    assert get_project("/missing/shop") == f"path:{digest[:16]}"
    assert get_project(f"sha256:{digest}") == f"path:{digest[:16]}"
