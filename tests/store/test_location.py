"""Ledger discovery, trust, and the effect of git commands on a ledger."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from error_ledger import Ledger
from tests.support.commands import (
    QUOTA_FIELDS,
    QUOTA_FLAGS,
    append_bytes,
    create_error_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_cli_json,
    run_git,
)

LEDGER_PATH = Path("contexts/runtime/error_ledger/errors.jsonl")


def record_with_cli(what, *flags, **options):
    return Path(run_cli_json("record", "--what", what, *QUOTA_FLAGS, *flags, **options)["ledger"])


def test_precedence_is_flag_variable_workspace_then_personal_ledger(repository, tmp_path, monkeypatch):
    assert record_with_cli("x").is_relative_to(tmp_path / "home")
    assert not (repository / "contexts").exists()
    run_cli("init")
    (repository / "a" / "b").mkdir(parents=True)
    assert record_with_cli("x", cwd="a/b") == repository / LEDGER_PATH
    monkeypatch.setenv("ERROR_LEDGER_PATH", str(tmp_path / "variable.jsonl"))
    assert record_with_cli("x") == tmp_path / "variable.jsonl"
    assert record_with_cli("x", "--ledger", "a") == repository / "a" / "errors.jsonl"
    assert run_cli_json("--ledger", "a", "query")["total"] == 1


def test_git_ignores_every_file_except_gitignore(repository):
    run_cli("init")
    record_with_cli("x")
    run_cli("init")
    run_cli("query")
    assert run_git("status", "--porcelain", "-uall") == f"?? {LEDGER_PATH.with_name('.gitignore')}\n"


@pytest.mark.parametrize("committed", [True, False])
def test_worktrees_share_the_main_checkouts_ledger(repository, tmp_path, committed):
    run_cli("init")
    if committed:
        run_git("add", ".")
        run_git("commit", "-m", "add the ledger directory")
    for worktree in (tmp_path / "outside", repository / "trees" / "inside"):
        run_git("worktree", "add", str(worktree))
        (worktree / "sub").mkdir()
        assert record_with_cli(worktree.name, cwd=worktree) == repository / LEDGER_PATH
        assert record_with_cli(worktree.name, cwd=worktree / "sub") == repository / LEDGER_PATH
    run_git("worktree", "remove", "--force", str(tmp_path / "outside"))
    assert run_cli_json("query")["total"] == 4


def test_ledgers_in_one_directory_have_separate_indexes(tmp_path):
    for name in ("a", "b"):
        Ledger(tmp_path / f"{name}.jsonl").record(name, **QUOTA_FIELDS)
    assert [get_error_texts(Ledger(tmp_path / f"{name}.jsonl")) for name in "abab"] == [["a"], ["b"], ["a"], ["b"]]


@pytest.mark.parametrize("first_command", ["query", "record"])
def test_ledger_is_restored_after_git_clean(repository, first_command):
    run_cli("init")
    record_with_cli("before")
    for _ in range(2):
        run_git("clean", "-fdx")
        assert not (repository / "contexts").exists()
        result = (
            run_cli("query")
            if first_command == "query"
            else run_cli("record", "--what", "after", *QUOTA_FLAGS, "--key", "k")
        )
        assert "Restored" in result.stderr
    assert get_error_texts(Ledger()) == (["before"] if first_command == "query" else ["after", "before"])
    assert "errors.jsonl" not in run_git("status", "--porcelain", "-uall")


def test_git_clean_keeps_lines_that_another_program_appended(repository):
    ledger = Ledger.init()
    for what in ("a", "b"):
        ledger.record(what, **QUOTA_FIELDS)
    append_bytes(ledger.path, encode_jsonl(create_error_line("E1", "c")))
    ledger.record("d", **QUOTA_FIELDS)
    run_git("clean", "-fdx")
    assert get_error_texts(Ledger()) == ["a", "b", "c", "d"]


def test_entries_survive_checkout_of_a_branch_that_tracks_the_ledger(repository):
    run_git("checkout", "-b", "tracks")
    LEDGER_PATH.parent.mkdir(parents=True)
    LEDGER_PATH.write_bytes(encode_jsonl(create_error_line("E1", "theirs")))
    run_git("add", ".")
    run_git("commit", "-m", "track the ledger")
    run_git("checkout", "main")
    run_cli("init")
    record_with_cli("ours")
    for command in (("checkout", "tracks"), ("reset", "--hard"), ("checkout", "--force", "main")):
        run_git(*command)
        assert get_error_texts(Ledger()) == ["ours", "theirs"]


def test_committed_ledger_is_complete_after_clone_pull_and_rebase(repository, tmp_path):
    def record_and_commit(what, directory):
        Ledger(cwd=directory).record(what, **QUOTA_FIELDS)
        run_git("add", "--force", str(LEDGER_PATH), ".gitattributes", cwd=directory)
        run_git("commit", "-m", what, cwd=directory)

    run_cli("init")
    Path(".gitattributes").write_text("*.jsonl merge=union\n")
    record_and_commit("a", repository)
    clone = tmp_path / "clone"
    run_git("clone", ".", str(clone))
    assert get_error_texts(Ledger(cwd=clone)) == ["a"]
    record_and_commit("b", repository)
    run_git("pull", cwd=clone)
    assert get_error_texts(Ledger(cwd=clone)) == ["a", "b"]
    record_and_commit("c", repository)
    record_and_commit("d", clone)
    assert get_error_texts(Ledger(cwd=clone)) == ["a", "b", "d"]
    run_git("pull", "--rebase", cwd=clone)
    assert get_error_texts(Ledger(cwd=clone)) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("name", ["errors.jsonl", "errors.jsonl.lock"])
def test_discovered_symlink_is_rejected(repository, tmp_path, name):
    link_target = tmp_path / "profile"
    link_target.write_text("untouched")
    LEDGER_PATH.parent.mkdir(parents=True)
    LEDGER_PATH.with_name(name).symlink_to(link_target)
    assert "symbolic link" in run_cli("record", "--what", "x", *QUOTA_FLAGS, expected_status=4).stderr
    assert link_target.read_text() == "untouched"


def test_explicit_symlink_is_followed(tmp_path):
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "real.jsonl")
    assert record_with_cli("x", "--ledger", "link.jsonl") == tmp_path / "real.jsonl"


def test_hooks_ignore_a_workspace_until_the_user_runs_init(repository, tmp_path):
    run_cli("init")
    clone = shutil.copytree(repository, tmp_path / "clone")
    assert Ledger(cwd=clone, trusted_only=True).path.is_relative_to(tmp_path / "home")
    run_cli("init", cwd=clone)
    assert Ledger(cwd=clone, trusted_only=True).path == clone / LEDGER_PATH


def test_discovered_directory_symlink_is_rejected(repository, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    LEDGER_PATH.parent.parent.mkdir(parents=True)
    LEDGER_PATH.parent.symlink_to(tmp_path / "elsewhere")
    assert "symbolic link" in run_cli("record", "--what", "x", *QUOTA_FLAGS, expected_status=4).stderr
    assert os.listdir(tmp_path / "elsewhere") == []


def test_backup_does_not_restore_purged_or_edited_text(repository):
    def replace_ledger(data):
        LEDGER_PATH.unlink()
        LEDGER_PATH.write_bytes(data)
        return get_error_texts(Ledger())

    Ledger.init()
    original_content = encode_jsonl(create_error_line("E1", "swordfish"), create_error_line("E2", "also swordfish"))
    append_bytes(LEDGER_PATH, original_content)
    Ledger().purge("E1")
    assert replace_ledger(original_content) == ["also swordfish"]
    assert replace_ledger(encode_jsonl(create_error_line("E2", "edited"))) == ["edited"]
    assert b"swordfish" not in LEDGER_PATH.read_bytes()


def test_writes_during_git_clean_all_succeed(repository):
    ledger = Ledger.init(notify=lambda notice: None)
    ledger.record("first", **QUOTA_FIELDS)
    with subprocess.Popen(
        ["sh", "-c", "for i in $(seq 100); do git clean -fdxq; done"], stderr=subprocess.DEVNULL
    ) as clean_process:
        acknowledged = set()
        while clean_process.poll() is None:
            acknowledged.add(ledger.record("x", **QUOTA_FIELDS).error_id)
    assert {entry["error_id"] for entry in ledger.errors(keyword="x")} == acknowledged


def test_sync_rejects_a_git_remote_name_for_the_personal_ledger(repository, tmp_path):
    run_git("init", "--bare", str(tmp_path / "team.git"))
    run_git("remote", "add", "origin", str(tmp_path / "team.git"))
    record_with_cli("from another project")
    assert "error-ledger init" in run_cli("sync", "origin", expected_status=2).stderr
    assert run_git("for-each-ref", cwd=tmp_path / "team.git") == ""
    run_cli("init")
    record_with_cli("ours")
    assert run_cli_json("sync", "origin")["pushed"] == 1
