"""Nothing is sent until the user passes a remote, and its password is never stored."""

import shutil

import pytest

from error_ledger import Ledger
from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.sync import forget_remote, sync
from error_ledger.exchange.sync.remotes.url import parse_remote
from tests.support.commands import run_cli, run_git
from tests.support.postgres_server import PASSWORD
from tests.support.remotes import TOKEN, Repository, get_line_texts, record_errors


def test_files_in_a_clone_cannot_select_a_remote(git_remote, tmp_path, monkeypatch):
    run_git("clone", git_remote.url, "original")
    monkeypatch.chdir("original")
    sync(Ledger.init("."), "origin")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    record_errors(Ledger(), "private")
    assert "nothing was sent" in run_cli("sync", expected_status=2).stderr
    (Ledger().path.parent / "config.toml").write_text(f'[sync]\nremote = "{git_remote.url}"\n')
    run_cli("sync", expected_status=2)
    assert git_remote.read_lines() == []


def test_pull_only_sync_does_not_replace_saved_remote(git_remote, first_ledger, tmp_path):
    other_remote = Repository(tmp_path / "other.git")
    sync(first_ledger, git_remote.url)
    sync(first_ledger, other_remote.url, push=False)
    record_errors(first_ledger, "private")
    sync(first_ledger)
    assert get_line_texts(git_remote.read_lines()) == ["private"]
    assert other_remote.read_lines() == []


def test_relative_path_is_saved_as_absolute_until_forget_remote(git_remote, first_ledger, home_directory, monkeypatch):
    sync(first_ledger, git_remote.path.name)
    monkeypatch.chdir(home_directory)
    assert sync(first_ledger).remote == git_remote.url
    assert forget_remote(first_ledger) == git_remote.url
    assert not [path for path in home_directory.rglob("*") if path.is_file()]
    with pytest.raises(InvalidInput, match="No remote"):
        sync(first_ledger)


def test_sync_works_without_writable_home_directory(remote, first_ledger, notices, monkeypatch):
    monkeypatch.setenv("HOME", "/dev/null")
    record_errors(first_ledger, "one")
    assert sync(first_ledger, remote.url).pushed == 1
    assert sync(first_ledger, remote.url).pushed == 0
    assert "not saved" in notices[0]


@pytest.mark.parametrize(
    ("url_template", "expected_url"),
    [
        ("postgresql://ci:{0}@db.invalid:5433/x?sslmode=require", "postgresql://ci@db.invalid:5433/x?sslmode=require"),
        ("postgres://ci:a@{0}@db.invalid/x", "postgres://ci@db.invalid/x"),
        ("postgresql://db.invalid/x?user=ci&pass%77ord={0}&sslpassword={0}", "postgresql://db.invalid/x?user=ci"),
        ("postgresql:///x?passfile=/run/secrets/pg", "postgresql:///x?passfile=/run/secrets/pg"),
        ("https://ci:{0}@git.invalid/x.git", "https://git.invalid/x.git"),
        ("https://{1}@git.invalid/x.git", "https://git.invalid/x.git"),
        ("https://{1}:x-oauth-basic@git.invalid/x.git", "https://git.invalid/x.git"),
        ("ssh://git:{0}@git.invalid/x.git", "ssh://git@git.invalid/x.git"),
        ("git@git.invalid:team/x.git", "git@git.invalid:team/x.git"),
    ],
)
def test_address_contains_no_secret(url_template, expected_url):
    assert parse_remote(url_template.format(PASSWORD, TOKEN), None).address.url == expected_url


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql://ci:ab/{0}@db.invalid/x",
        "postgresql://ci:{0}#1@db.invalid/x",
        "postgresql://ci:a@b/{0}@db.invalid/x",
        "https://ci:12?{0}@git.invalid/x",
        "postgresql+psycopg://ci:{0}@db.invalid/x",
        "host=db.invalid password={0}",
        "sslmode=require password={0}",
        "ci:{0}@git.invalid:x.git",
        "ci:{0}@db.invalid/x",
        "https:/ci:{0}@git.invalid/x",
    ],
)
def test_ambiguous_url_is_rejected_without_printing_password(url_template):
    with pytest.raises(InvalidInput) as exception_info:
        parse_remote(url_template.format(PASSWORD), None)
    assert PASSWORD not in str(exception_info.value)


@pytest.mark.parametrize(
    "flags", [("--pull-only", "--push-only"), ("--ref", "main"), ("--timeout", "0"), ("--forget",)]
)
def test_invalid_options_exit_2(git_remote, first_ledger, flags):
    result = run_cli("sync", git_remote.url, "--ledger", first_ledger.path, *flags, expected_status=2)
    assert result.stderr.startswith("Error: ")
    assert git_remote.read_lines() == []
