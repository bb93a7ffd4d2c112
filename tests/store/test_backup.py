"""Restoring lines from the backup, and rejecting files that are not ledgers."""

import os
from pathlib import Path

import pytest

from error_ledger import Ledger
from error_ledger.exceptions import InvalidInput
from error_ledger.store.backup import LedgerBackup
from tests.support.commands import (
    QUOTA_FIELDS,
    QUOTA_FLAGS,
    append_bytes,
    create_error_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_git,
)


@pytest.fixture(params=["git workspace", "plain workspace", "personal"])
def default_ledger(request, notices):
    if request.param == "git workspace":
        run_git("init")
    return Ledger(notify=notices.append) if request.param == "personal" else Ledger.init(notify=notices.append)


def get_backup_path(ledger):
    return Path(LedgerBackup(ledger.store.location).path)


@pytest.mark.parametrize("retained_bytes", [None, 0, 30, "first line"])
def test_missing_lines_are_restored(default_ledger, notices, retained_bytes):
    for what in "ab":
        default_ledger.record(what, **QUOTA_FIELDS)
    data = default_ledger.path.read_bytes()
    if retained_bytes is None:
        default_ledger.path.unlink()
    else:
        default_ledger.path.write_bytes(
            data[: data.index(b"\n") + 1 if retained_bytes == "first line" else retained_bytes]
        )
    assert get_error_texts(default_ledger) == ["a", "b"]
    assert str(get_backup_path(default_ledger)) in notices[0]


def test_edited_lines_replace_those_in_the_backup(default_ledger):
    error_id = default_ledger.record("swordfish", **QUOTA_FIELDS).error_id
    update = {"kind": "update", "error_id": error_id, "ts": "2027-01-02T00:00:00Z", "resolution": "swordfish"}
    append_bytes(default_ledger.path, encode_jsonl(update))
    assert get_error_texts(default_ledger) == ["swordfish"]
    default_ledger.path.write_bytes(default_ledger.path.read_bytes().replace(b"swordfish", b"xxxxxxxxx"))
    assert get_error_texts(default_ledger) == ["xxxxxxxxx"]
    assert b"swordfish" not in get_backup_path(default_ledger).read_bytes()


@pytest.mark.parametrize("mask", ["XXXXXXXXX", "***", "[REDACTED]"])
def test_an_older_file_does_not_revert_a_manual_redaction(default_ledger, mask):
    default_ledger.record("a swordfish", **QUOTA_FIELDS)
    older_content = default_ledger.path.read_bytes()
    default_ledger.record("b", **QUOTA_FIELDS)
    default_ledger.path.write_bytes(default_ledger.path.read_bytes().replace(b"swordfish", mask.encode()))
    assert get_error_texts(default_ledger) == [f"a {mask}", "b"]
    default_ledger.path.write_bytes(older_content)
    assert get_error_texts(default_ledger) == [f"a {mask}", "b"]
    assert b"swordfish" not in default_ledger.path.read_bytes() + get_backup_path(default_ledger).read_bytes()


def test_a_redaction_marker_can_be_edited():
    ledger = Ledger()
    ledger.record("a [REDACTED]", **QUOTA_FIELDS)
    ledger.path.write_bytes(ledger.path.read_bytes().replace(b"[REDACTED]", b"setting"))
    assert get_error_texts(ledger) == ["a setting"]


def test_ledger_at_an_explicit_path_can_be_reset_by_deleting_it(ledger):
    ledger.record("a", **QUOTA_FIELDS)
    ledger.path.unlink()
    assert get_error_texts(ledger) == []


@pytest.mark.parametrize("name", ["__init__.py", ".gitkeep", "notes.md"])
def test_empty_file_of_another_type_is_rejected(name):
    Path(name).touch()
    with pytest.raises(InvalidInput, match="is not a ledger"):
        Ledger(name).record("a", **QUOTA_FIELDS)
    assert Path(name).read_bytes() == b""


def test_an_older_file_does_not_revert_a_purge(default_ledger):
    error_id = default_ledger.record("swordfish", **QUOTA_FIELDS).error_id
    older_content = default_ledger.path.read_bytes()
    default_ledger.record("kept", **QUOTA_FIELDS)
    default_ledger.purge(error_id)
    default_ledger.path.write_bytes(older_content)
    assert get_error_texts(default_ledger) == ["kept"]
    assert b"swordfish" not in default_ledger.path.read_bytes()
    assert b"swordfish" not in get_backup_path(default_ledger).read_bytes()


def test_a_hard_link_is_converted_to_a_copy(default_ledger):
    default_ledger.record("a", **QUOTA_FIELDS)
    get_backup_path(default_ledger).unlink()
    os.link(default_ledger.path, get_backup_path(default_ledger))
    assert get_error_texts(default_ledger) == ["a"]
    default_ledger.path.write_bytes(b"")
    assert get_error_texts(default_ledger) == ["a"]


def test_a_write_appends_to_the_backup_without_comparing_or_copying(default_ledger, monkeypatch):
    default_ledger.record("a", **QUOTA_FIELDS)
    monkeypatch.delattr(LedgerBackup, "is_prefix_of_original")
    monkeypatch.delattr(LedgerBackup, "copy_original")
    default_ledger.record("b", **QUOTA_FIELDS)
    assert get_backup_path(default_ledger).read_bytes() == default_ledger.path.read_bytes()


@pytest.mark.parametrize(
    "data",
    [
        b"# Notes\n",
        b'{\n  "name": "app"\n}\n',
        b'{"name":"app","kind":"Pod"}',
        b"\x89PNG\r\n\x1a\n\0\0",
        b"# Format\nFor example:\n" + encode_jsonl(create_error_line("E1")),
    ],
)
def test_file_that_is_not_a_ledger_is_rejected(ledger, data):
    ledger.path.write_bytes(data)
    for command in (("record", "--what", "x", *QUOTA_FLAGS), ("query",)):
        assert "is not a ledger" in run_cli(*command, expected_status=2).stderr
    assert ledger.path.read_bytes() == data
    assert os.listdir(ledger.path.parent) == [ledger.path.name]


@pytest.mark.parametrize(
    "data", [b"", b"\n", b"\xef\xbb\xbf", b"{", b'{"v":1,"ki', b"\0\0\0", b"<<<<<<< HEAD\n=======\n>>>>>>> theirs\n"]
)
def test_empty_or_corrupt_ledger_accepts_writes(ledger, data):
    ledger.path.write_bytes(data)
    ledger.record("a", **QUOTA_FIELDS)
    assert get_error_texts(ledger) == ["a"]
