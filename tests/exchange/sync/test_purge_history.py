"""A purge followed by a sync removes the lines from the git ref, its history and the sync cache."""

import os
import stat

import pytest

from error_ledger import Ledger
from error_ledger.exchange.sync import forget_remote, sync
from error_ledger.exchange.sync.remotes.git import GitRemote
from tests.support.commands import create_error_line, encode_jsonl, run_git
from tests.support.remotes import REF, get_line_texts, read_stored_lines, record_errors

SECRET = "swordfish99"


def read_history(git_remote):
    return git_remote.run_git("log", "-p", "--text", REF)


def read_cached_objects(home_directory):
    return "".join(
        run_git("cat-file", "--batch-all-objects", "--batch-check", cwd=path) for path in home_directory.rglob("git")
    )


@pytest.fixture
def purged_id(git_remote, first_ledger, second_ledger):
    """The id of an error that both ledgers synced and `first_ledger` then purged."""
    error_id, _ = record_errors(first_ledger, SECRET, "harmless")
    sync(first_ledger, git_remote.url)
    sync(second_ledger, git_remote.url)
    first_ledger.purge(error_id)
    return error_id


def test_rewrite_keeps_lines_that_only_the_remote_has(git_remote, first_ledger, second_ledger, purged_id):
    record_errors(second_ledger, "only remote")
    sync(second_ledger)
    truncated_line = f'{{"error_id":"{purged_id}","what":"{SECRET}'.encode()
    git_remote.insert_raw_lines(b"not JSON", b'{"v":9,"kind":"future"}', truncated_line)
    sync(first_ledger, pull=False)
    assert SECRET not in read_history(git_remote)
    assert "not JSON" in git_remote.read_lines()
    assert '{"v":9,"kind":"future"}' in git_remote.read_lines()
    assert any("only remote" in line for line in git_remote.read_lines())
    git_remote.run_git("fsck", "--strict")


def test_other_clone_syncs_without_loss_and_ref_is_rewritten_once(git_remote, first_ledger, second_ledger, purged_id):
    record_errors(second_ledger, "unsent")
    second_ledger.resolve(purged_id, f"stop using {SECRET}")
    sync(first_ledger)
    rewritten_tip = git_remote.run_git("rev-parse", REF).strip()
    for ledger in (second_ledger, first_ledger, second_ledger):
        sync(ledger)
        assert get_line_texts(read_stored_lines(ledger)) == ["harmless", "unsent"]
    assert SECRET not in read_history(git_remote)
    assert git_remote.run_git("rev-list", "--max-parents=0", REF).strip() == rewritten_tip


def test_push_during_rewrite_is_not_lost(git_remote, first_ledger, purged_id, monkeypatch):
    rewrite_ref = GitRemote._rewrite_ref

    def push_then_rewrite(*arguments):
        monkeypatch.setattr(GitRemote, "_rewrite_ref", rewrite_ref)
        git_remote.insert_raw_lines(encode_jsonl(create_error_line("E1", "concurrent")).strip())
        return rewrite_ref(*arguments)

    monkeypatch.setattr(GitRemote, "_rewrite_ref", push_then_rewrite)
    sync(first_ledger)
    assert get_line_texts(git_remote.read_lines()) == ["concurrent", "harmless"]
    assert SECRET not in read_history(git_remote)


def test_refused_force_push_cleans_tip_and_later_sync_cleans_history(
    git_remote, first_ledger, create_ledger, purged_id, notices, home_directory
):
    hook = git_remote.path / "hooks" / "update"
    hook.write_text('#!/bin/sh\ngit merge-base --is-ancestor "$2" "$3"\n')
    hook.chmod(0o755)
    forget_remote(create_ledger("second_ledger"))
    new_ledger = create_ledger("new_ledger")
    for ledger in (first_ledger, new_ledger, first_ledger):
        notices.clear()
        sync(ledger, git_remote.url)
        assert get_line_texts(git_remote.read_lines()) == ["harmless"]
        assert "history still contains purged lines" in notices[-1]
        assert read_cached_objects(home_directory) == ""
    assert git_remote.run_git("rev-list", "--count", REF).strip() == "3"
    hook.unlink()
    sync(new_ledger)
    assert SECRET not in read_history(git_remote)
    notices.clear()
    sync(first_ledger)
    assert notices == []


@pytest.mark.parametrize("options", [{"dry_run": True}, {"push": False}])
def test_sync_without_push_does_not_rewrite(git_remote, first_ledger, purged_id, notices, options):
    tip = git_remote.run_git("rev-parse", REF)
    sync(first_ledger, **options)
    assert git_remote.run_git("rev-parse", REF) == tip
    assert "still contains purged lines" in notices[-1]


def test_purge_removes_read_only_objects_from_cache(git_remote, first_ledger, home_directory, monkeypatch):
    [error_id] = record_errors(first_ledger, SECRET)
    sync(first_ledger, git_remote.url)
    unlink = os.unlink

    def unlink_as_on_windows(path, *, dir_fd=None):
        if not os.stat(path, dir_fd=dir_fd).st_mode & stat.S_IWRITE:
            raise PermissionError(path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_as_on_windows)
    first_ledger.purge(error_id)
    assert list(home_directory.rglob("git")) == []


def test_pull_leaves_current_index(git_remote, first_ledger, second_ledger):
    first_ledger.path.write_bytes(encode_jsonl(*(create_error_line(f"E{number}") for number in range(1000))))
    sync(first_ledger, git_remote.url)
    sync(second_ledger, git_remote.url, push=False)
    assert Ledger(second_ledger.path, wait_for_index=False).show("E999").entry["error_id"] == "E999"
