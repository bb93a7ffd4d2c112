"""Git-specific behaviour: the user's repository and config, credentials, and server-side restrictions."""

import re
import subprocess
from itertools import product
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.exceptions import InvalidInput, StorageError
from error_ledger.exchange.sync import sync
from error_ledger.exchange.sync.remotes.git import GitRemote
from tests.support.commands import run_cli, run_git
from tests.support.git_http_server import build_basic_auth_header, serve_repository
from tests.support.postgres_server import PASSWORD
from tests.support.remotes import (
    REF,
    Repository,
    find_uncompressed_files_containing,
    get_line_texts,
    read_stored_lines,
    record_errors,
)


def write_shell_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def clone_repository(git_remote, directory):
    run_git("clone", git_remote.url, directory)
    run_git("commit", "--allow-empty", "-m", "work", cwd=directory)
    return Path(directory).absolute()


def run_before_first_push(monkeypatch, callback):
    write_lines = GitRemote.write_lines

    def run_callback_then_write(self, read_lines):
        monkeypatch.setattr(GitRemote, "write_lines", write_lines)
        callback()
        return write_lines(self, read_lines)

    monkeypatch.setattr(GitRemote, "write_lines", run_callback_then_write)


@pytest.mark.parametrize("order", [order for order in product((0, 1), repeat=3) if order[0] == 0])
def test_clones_sync_in_any_order_without_changing_branches_index_or_files(git_remote, order, monkeypatch):
    def read_files_except_ledger(directory):
        paths = [path for path in directory.rglob("*") if path.is_file() and "error_ledger" not in path.parts]
        return {path: path.read_bytes() for path in paths}

    run_git("push", "origin", "HEAD:main", cwd=clone_repository(git_remote, "first"))
    clones = [clone_repository(git_remote, name) for name in ("one", "two")]
    ledgers = [Ledger.init(directory) for directory in clones]
    for directory in clones:
        (directory / "staged").write_text("staged")
        run_git("add", ".", cwd=directory)
        (directory / "staged").write_text("and edited")
    original_branches = git_remote.run_git("branch", "-v")
    original_files = [*map(read_files_except_ledger, clones)]
    for step, clone_index in enumerate([*order, 0, 1, 0]):
        for ledger in ledgers if step < 3 else ():
            record_errors(ledger, f"turn {step}")
        monkeypatch.chdir(clones[clone_index] / "contexts")
        sync(ledgers[clone_index], "origin")
    assert len(read_stored_lines(ledgers[0])) == 6
    assert sorted(read_stored_lines(ledgers[0])) == sorted(read_stored_lines(ledgers[1]))
    assert git_remote.run_git("branch", "-v") == original_branches
    assert [*map(read_files_except_ledger, clones)] == original_files
    assert [run_git("status", "--porcelain", cwd=directory).count("errors.jsonl") for directory in clones] == [0, 0]


def test_rejected_push_is_retried_and_only_adds_chunks(git_remote, first_ledger, second_ledger, monkeypatch):
    record_errors(first_ledger, "first")
    record_errors(second_ledger, "second")
    run_before_first_push(monkeypatch, lambda: sync(second_ledger, git_remote.url))
    result = sync(first_ledger, git_remote.url)
    assert result.pulled == 1
    assert result.pushed == 1
    assert get_line_texts(git_remote.read_lines()) == ["first", "second"]
    changes = git_remote.run_git("log", "--name-status", "--format=", REF).split()[::2]
    assert changes == ["A"] * 3
    git_remote.run_git("fsck", "--strict")


def test_deleting_the_ref_removes_purged_line_from_history_and_caches(
    git_remote, first_ledger, second_ledger, home_directory, monkeypatch
):
    leaked_id, _ = record_errors(first_ledger, "swordfish", "harmless")
    sync(first_ledger, git_remote.url)
    sync(second_ledger, git_remote.url)
    first_ledger.purge(leaked_id)
    sync(first_ledger)

    def delete_ref():
        run_git("push", git_remote.url, "--delete", REF, cwd=clone_repository(git_remote, "clone"))

    # A push that is already in progress must not restore the old history.
    record_errors(second_ledger, "late")
    run_before_first_push(monkeypatch, delete_ref)
    sync(second_ledger)
    sync(first_ledger)
    sync(second_ledger)
    assert "swordfish" not in git_remote.run_git("log", "-p", REF)
    assert get_line_texts(git_remote.read_lines()) == ["harmless", "late"]
    caches = list(home_directory.rglob("git"))
    assert len(caches) == 2
    for cache in caches:
        objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=cache)
        assert b"swordfish" not in objects


def test_user_hooks_and_settings_do_not_affect_sync(
    git_remote, first_ledger, second_ledger, home_directory, tmp_path, monkeypatch
):
    for name in ("pre-push", "reference-transaction", "pre-auto-gc"):
        write_shell_script(
            home_directory / "hooks" / name, f'[ "$PWD" = "{git_remote.path}" ] || {{ touch {tmp_path}/ran; exit 1; }}'
        )
    clone_directory = clone_repository(git_remote, "work")
    (home_directory / ".gitconfig").write_text(
        f"[core]\nhooksPath = {home_directory}/hooks\nautocrlf = true\n"
        "[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n"
        "[push]\ngpgSign = true\npushOption = ci.skip\n[safe]\nbareRepository = explicit\n[fetch]\nprune = true\n"
        "[transfer]\nfsckObjects = true\n[color]\nui = always\n[diff]\nrenames = copies\n"
    )
    # Git sets these variables when a hook runs `sync`.
    monkeypatch.setenv("GIT_DIR", str(clone_directory / ".git"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(clone_directory / ".git" / "objects"))
    objects = set((clone_directory / ".git").rglob("*"))
    record_errors(first_ledger, "one")
    sync(first_ledger, git_remote.url)
    sync(second_ledger, git_remote.url)
    assert read_stored_lines(second_ledger) == read_stored_lines(first_ledger)
    assert not (tmp_path / "ran").exists()
    assert set((clone_directory / ".git").rglob("*")) == objects


def test_branch_only_server_gets_ref_advice_and_ref_is_saved(git_remote, first_ledger):
    write_shell_script(
        git_remote.path / "hooks" / "update", 'case "$1" in refs/heads/*) ;; *) echo only branches; exit 1;; esac'
    )
    record_errors(first_ledger, "one")
    result = run_cli("sync", git_remote.url, "--ledger", first_ledger.path, expected_status=4)
    assert re.search(r"only branches.*--ref to refs/heads/error-ledger", result.stderr)
    sync(first_ledger, git_remote.url, ref="refs/heads/error-ledger")
    for remote in (None, git_remote.url):
        record_errors(first_ledger, "another")
        assert sync(first_ledger, remote).pushed == 1


def test_branch_that_contains_code_is_not_written(git_remote, first_ledger):
    run_git("push", "origin", "HEAD:main", cwd=clone_repository(git_remote, "work"))
    original_state = git_remote.run_git("for-each-ref")
    record_errors(first_ledger, "one")
    with pytest.raises(StorageError, match="does not contain a ledger"):
        sync(first_ledger, git_remote.url, ref="refs/heads/main")
    assert git_remote.run_git("for-each-ref") == original_state


def test_sync_recovers_from_stale_locks_and_missing_cache_objects(
    git_remote, first_ledger, second_ledger, home_directory
):
    record_errors(first_ledger, "one")
    sync(first_ledger, git_remote.url)
    [cache] = home_directory.rglob("git")
    for name in ("draft", "fetched"):
        (cache / "refs" / "sync" / f"{name}.lock").touch()
    record_errors(first_ledger, "two")
    assert sync(first_ledger).pushed == 1
    for path in (cache / "objects").glob("??/*"):
        path.unlink()
    record_errors(first_ledger, "three")
    assert sync(first_ledger).pushed == 1
    assert get_line_texts(git_remote.read_lines()) == ["one", "three", "two"]


@pytest.mark.parametrize("remote", ["--upload-pack=touch ran", "-o", "", "a\nb"])
def test_empty_multiline_or_option_like_remote_is_rejected(first_ledger, remote):
    with pytest.raises(InvalidInput, match="remote must be"):
        sync(first_ledger, remote)


def test_ext_transport_is_rejected(first_ledger, home_directory, tmp_path):
    (home_directory / ".gitconfig").write_text("[protocol]\nallow = always\n")
    with pytest.raises(StorageError, match="not allowed"):
        sync(first_ledger, f"ext::touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_url_password_is_used_and_not_stored_by_credential_helper(git_remote, first_ledger, home_directory, tmp_path):
    (home_directory / ".gitconfig").write_text("[credential]\nhelper = store\n")
    record_errors(first_ledger, "one")
    with serve_repository(git_remote, f"ci:{PASSWORD}") as host_and_path:
        result = sync(first_ledger, f"http://ci:{PASSWORD}@{host_and_path}")
        assert result.remote == f"http://{host_and_path}"
        assert result.pulled == 0
        assert result.pushed == 1
        assert not find_uncompressed_files_containing(PASSWORD, tmp_path)
        with pytest.raises(StorageError, match="never prompts"):
            sync(first_ledger)
        (home_directory / ".git-credentials").write_text(f"http://ci:{PASSWORD}@{host_and_path}\n")
        record_errors(first_ledger, "two")
        assert sync(first_ledger).pushed == 1


@pytest.mark.parametrize("credential_source", ["header", "url"])
def test_ci_checkout_credentials_are_used(git_remote, first_ledger, home_directory, monkeypatch, credential_source):
    clone_directory = clone_repository(git_remote, "work")
    with serve_repository(git_remote, f"ci:{PASSWORD}") as host_and_path:
        login = f"ci:{PASSWORD}@" if credential_source == "url" else ""
        run_git("remote", "set-url", "origin", f"http://{login}{host_and_path}", cwd=clone_directory)
        if credential_source == "header":
            run_git(
                "config",
                f"http.http://{host_and_path}.extraheader",
                f"Authorization: {build_basic_auth_header(f'ci:{PASSWORD}')}",
                cwd=clone_directory,
            )
        for directory, remote in ((clone_directory, "origin"), (home_directory, None)):
            monkeypatch.chdir(directory)
            record_errors(first_ledger, "one")
            assert sync(first_ledger, remote).pushed == 1
    assert not find_uncompressed_files_containing(PASSWORD, home_directory)


def test_repository_ssh_command_runs_without_terminal(git_remote, first_ledger, tmp_path, monkeypatch):
    ssh = write_shell_script(
        tmp_path / "ssh", '(: </dev/tty) 2>/dev/null && exit 1\nfor last; do :; done\nexec sh -c "$last"'
    )
    monkeypatch.chdir(clone_repository(git_remote, "work"))
    run_git("config", "core.sshCommand", str(ssh))
    record_errors(first_ledger, "one")
    assert sync(first_ledger, f"git@127.0.0.1:{git_remote.path}").pushed == 1


def test_saved_remote_ignores_changed_url_in_git_config(git_remote, first_ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(clone_repository(git_remote, "work"))
    sync(first_ledger, "origin")
    other_remote = Repository(tmp_path / "other.git")
    run_git("remote", "set-url", "origin", other_remote.url)
    record_errors(first_ledger, "private")
    sync(first_ledger)
    assert get_line_texts(git_remote.read_lines()) == ["private"]
    assert other_remote.read_lines() == []


def test_push_is_refused_when_pushurl_is_another_repository(git_remote, first_ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(clone_repository(git_remote, "work"))
    run_git("remote", "set-url", "--push", "origin", str(tmp_path / "fork.git"))
    record_errors(first_ledger, "private")
    sync(first_ledger, "origin", push=False)
    for remote in ("origin", None):
        with pytest.raises(InvalidInput, match="pushurl differs"):
            sync(first_ledger, remote)
    assert git_remote.read_lines() == []
    run_git("remote", "set-url", "--push", "origin", f"file://{git_remote.url}")
    assert sync(first_ledger, "origin").pushed == 1
