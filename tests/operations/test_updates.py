import json

import pytest

from error_ledger import InvalidInput, Ledger, NotFound
from error_ledger.core.ids import derive_error_id, derive_fix_id
from error_ledger.store.sanitization import SanitizedLine
from tests.support.commands import (
    QUOTA_FIELDS,
    append_bytes,
    create_error_line,
    encode_jsonl,
    get_error_texts,
    run_cli,
    run_cli_json,
)


@pytest.fixture
def record_upload_error(ledger):
    def record_with_defaults(what="gateway refused the upload", recurrence="upload", **fields):
        return ledger.record(what, **QUOTA_FIELDS, recurrence=recurrence, **fields).error_id

    return record_with_defaults


def get_problem(ledger, name="upload"):
    return ledger.query(recurrence=name).problems[0]


def get_fix_ranking(ledger):
    return [(fix.text, fix.worked, fix.failed) for fix in get_problem(ledger).fixes]


def test_most_recently_successful_fix_ranks_first(ledger, record_upload_error):
    old = record_upload_error(resolution="Old fix")
    record_upload_error(resolution="New fix")
    record_upload_error(resolution="new  fix.")
    assert get_fix_ranking(ledger) == [("new  fix.", 2, 0), ("Old fix", 1, 0)]
    run_cli("resolve", old, "--worked")
    assert get_fix_ranking(ledger)[0] == ("Old fix", 2, 0)


def test_authored_fix_outranks_automatic_fix(ledger, record_upload_error):
    record_upload_error(resolution="Buy more quota")
    ledger.resolve(record_upload_error(), "Waited 5 minutes", automatic=True)
    authored_fix, automatic_fix = get_problem(ledger).fixes
    assert authored_fix.text == "Buy more quota"
    assert not authored_fix.automatic
    assert automatic_fix.text == "Waited 5 minutes"
    assert automatic_fix.automatic


def test_fix_is_dead_end_after_two_consecutive_failures_until_next_success(ledger, record_upload_error):
    record_upload_error(resolution="Fallback")
    error_id = record_upload_error(resolution="Restart")
    run_cli("resolve", error_id, "--failed")
    assert get_problem(ledger).fix == "Restart"
    ledger.report(error_id, "failed")
    assert get_problem(ledger).fix == "Fallback"
    assert get_problem(ledger).dead_ends == ["Restart"]
    ledger.report(error_id, "worked", fix_id=derive_fix_id("Restart").lower())
    assert get_fix_ranking(ledger)[0] == ("Restart", 2, 2)
    assert get_problem(ledger).dead_ends == []


def test_fix_without_success_is_dead_end(ledger, record_upload_error):
    error_id = record_upload_error(ruled_out="Clear the cache")
    ledger.report(error_id, "failed", resolution="Reinstall")
    assert get_problem(ledger).fix is None
    assert get_problem(ledger).dead_ends == ["Reinstall", "Clear the cache"]
    assert ledger.show(error_id).entry["resolution_status"] == "unresolved"


@pytest.mark.parametrize("status", ["waived", "deferred", "unresolved"])
def test_only_resolved_and_workaround_texts_are_fixes(ledger, record_upload_error, status):
    record_upload_error(resolution="Not now", resolution_status=status)
    ledger.resolve(record_upload_error(resolution="Seemed to help"), resolution_status=status)
    assert get_problem(ledger).fixes == []


def test_worked_outcome_copies_problem_fix_to_unresolved_error(ledger, record_upload_error):
    record_upload_error(resolution="Switch provider", resolution_status="workaround")
    entry = run_cli_json("resolve", record_upload_error(), "--worked")["entry"]
    assert entry["resolution"] == "Switch provider"
    assert entry["resolution_status"] == "workaround"
    assert get_fix_ranking(ledger) == [("Switch provider", 2, 0)]


def test_outcome_reported_from_another_problem_is_counted(ledger, record_upload_error):
    record_upload_error(resolution="Resend")
    other = record_upload_error("the proxy rejected our archive", None)
    ledger.report(other, "failed", fix_id=derive_fix_id("Resend"))
    assert get_fix_ranking(ledger) == [("Resend", 1, 1)]
    assert ledger.report(
        record_upload_error("mirror denied the tarball", None), "worked", fix_id=derive_fix_id("Resend")
    ).entry["recurrence"]
    assert get_fix_ranking(ledger) == [("Resend", 2, 1)]


def test_outcome_report_requires_fix(record_upload_error):
    error_id = record_upload_error()
    assert "no known fix" in run_cli("resolve", error_id, "--worked", expected_status=2).stderr
    assert "no fix FNOPE" in run_cli("resolve", error_id, "--worked", "--fix", "FNOPE", expected_status=2).stderr
    run_cli("resolve", error_id, "--worked", "--failed", expected_status=2)
    run_cli("resolve", error_id, expected_status=2)
    assert (
        "--resolution is the placeholder"
        in run_cli("resolve", error_id, "--resolution", "...", expected_status=2).stderr
    )


def test_resolve_adds_a_fix_and_amend_rewords_one(ledger, record_upload_error):
    error_id = record_upload_error(resolution="First", evidence="a.log:1")
    assert ledger.resolve(error_id, "Secnod", evidence="b.log:2").entry["evidence"] == ["a.log:1", "b.log:2"]
    ledger.report(error_id, "worked")
    run_cli("amend", error_id, "--resolution", "Second")
    assert get_fix_ranking(ledger) == [("Second", 2, 0), ("First", 1, 0)]


def test_hint_becomes_fix_only_when_confirmed(ledger, record_upload_error):
    error_id = record_upload_error(hint=["npm ci", "npm rebuild"])
    assert get_problem(ledger).fix is None
    assert "unconfirmed hint: npm ci; npm rebuild" in run_cli("query").stdout
    run_cli("resolve", error_id, "--confirm-hint")
    assert get_problem(ledger).fix == "npm ci; npm rebuild"


def test_amend_replaces_and_clears_fields(ledger, record_upload_error):
    error_id = record_upload_error(resolution="Wrong", model="m1", provider="glm")
    entry = run_cli_json("amend", error_id, "--category", "tool-failure", "--clear", "resolution", "--model", "")[
        "entry"
    ]
    assert entry["category"] == "tool_failure"
    assert entry["resolution_status"] == "unresolved"
    assert entry["provider"] == "glm"
    assert not entry.keys() & {"resolution", "model"}
    assert ledger.query(category="tool_failure").errors == [entry]
    run_cli("amend", error_id, "--clear", "what", expected_status=2)


def test_retracted_error_is_excluded_from_results_until_restored(ledger, record_upload_error):
    error_id = record_upload_error(resolution="Wrong")
    run_cli("amend", error_id, "--retract")
    assert ledger.query().total == ledger.query(keyword="gateway").total == 0
    assert ledger.recall("gateway refused the upload") == []
    assert run_cli_json("show", error_id)["retracted"]
    run_cli("amend", error_id, "--restore")
    assert get_problem(ledger).fix == "Wrong"


def test_unnamed_error_joins_recurrence_only_if_fingerprint_has_one_name(ledger, record_upload_error):
    record_upload_error("worker 17 lost its lease on /srv/a/lock", None)
    record_upload_error("worker 4 lost its lease on /srv/b/lock", "lease")
    assert get_problem(ledger, "lease").count == 2
    record_upload_error("worker 9 lost its lease on /srv/c/lock", "other")
    assert get_problem(ledger, "lease").count == 1
    run_cli("amend", "--merge-recurrence", "other", "lease")
    assert get_problem(ledger, "other").recurrence == "lease"
    assert get_problem(ledger, "lease").count == 3
    assert ledger.merge_recurrence("other", "lease") == "lease"
    with pytest.raises(NotFound, match="Did you mean lease"):
        ledger.merge_recurrence("leases", "x")


def test_generic_text_joins_no_problem(ledger, record_upload_error):
    record_upload_error("Exit code 1", "build", resolution="Install make")
    record_upload_error("Exit code 1", None, resolution="Free some disk")
    assert get_problem(ledger, "build").count == 1
    open_error = record_upload_error("Exit code 1", None)
    assert ledger.show(open_error).problem.fix is None
    with pytest.raises(InvalidInput, match="no known fix"):
        ledger.report(open_error, "worked")


def test_id_prefix_is_accepted_only_if_unique(ledger):
    ledger.path.write_bytes(
        encode_jsonl(
            create_error_line("ERR-1"),
            create_error_line("ERR-10"),
            create_error_line("ERR-20"),
            create_error_line("ERR-21"),
        )
    )
    assert ledger.show("ERR-1").entry["error_id"] == "ERR-1"
    assert ledger.show("err-10").entry["error_id"] == "ERR-10"
    assert "ERR-20, ERR-21" in run_cli("show", "ERR-2", expected_status=2).stderr
    assert run_cli_json("show", "ERR-3", expected_status=1)["error"] is None
    run_cli("purge", "ERR-2", expected_status=2)


def test_errors_sharing_id_are_kept_reported_and_resolved_separately(ledger):
    ledger.path.write_bytes(
        encode_jsonl(create_error_line("E1", "ours", line_id="A"), create_error_line("E1", "theirs", line_id="B"))
    )
    assert get_error_texts(ledger) == ["ours", "theirs"]
    assert "share this id" in run_cli("check", expected_status=1).stdout
    assert "E1@B" in run_cli("resolve", "E1", "--resolution", "x", expected_status=2).stderr
    assert ledger.resolve("E1@B", "x").entry["what"] == "theirs"
    assert get_error_texts(ledger, status="unresolved") == ["ours"]


def test_purge_removes_text_from_every_file_and_blocks_readding(repository):
    ledger = Ledger.init()
    leaked = create_error_line(
        derive_error_id("key", "k"), "the passphrase was swordfish", resolution="swordfish", receipt_id="R1"
    )
    ledger.record("innocent", **QUOTA_FIELDS)
    ledger.add_entries([leaked])
    ledger.resolve(leaked["error_id"], "swordfish again")
    append_bytes(ledger.path, encode_jsonl(leaked)[:-9] + b"\n")
    ledger.store.receipts.append(
        [SanitizedLine({"line_id": "L1", "receipt_id": "R1", "exit_code": 1, "error": "swordfish"})]
    )
    assert ledger.recall("the passphrase was swordfish")

    assert run_cli_json("purge", leaked["error_id"])["removed_lines"] == 3
    assert ledger.add_entries([leaked]).written == Ledger(wait_for_index=False).add_entries([leaked]).written == 0
    with pytest.raises(InvalidInput, match="purged"):
        ledger.record("swordfish", **QUOTA_FIELDS, key="k")
    assert get_error_texts(ledger) == ["innocent"]
    assert [path for path in repository.rglob("*") if path.is_file() and b"swordfish" in path.read_bytes()] == []

    append_bytes(ledger.path, encode_jsonl(leaked))
    assert get_error_texts(ledger) == ["innocent"]
    assert "purge it again" in run_cli("check", expected_status=1).stdout
    assert ledger.purge(leaked["error_id"]).removed_lines == 1
    assert [json.loads(line)["kind"] for line in ledger.path.read_text().splitlines()] == ["error", "purge"]


def test_writer_without_index_skips_purged_error(ledger):
    ledger.path.write_bytes(encode_jsonl(*[create_error_line(f"E{number}") for number in range(2000)]))
    ledger.purge("E7")
    assert Ledger(wait_for_index=False).add_entries(
        [create_error_line("E7"), create_error_line("new")]
    ).new_error_ids == ["new"]


def test_purge_preserves_external_receipts_and_lists_copies_of_fix(ledger, record_upload_error):
    receipts = ledger.path.with_name("receipts.jsonl")
    receipts.write_bytes(external_receipts := encode_jsonl({"id": "TR-1", "exit_code": 1, "error": "theirs"}))
    leaked, reporting_id = (
        record_upload_error(resolution="log in with swordfish", receipt_id="TR-1"),
        record_upload_error(),
    )
    ledger.report(reporting_id, "worked")
    retyped_id = record_upload_error(resolution="Log in with swordfish")
    record_upload_error("log in with swordfish", resolution="another fix")
    result = run_cli("purge", leaked, "--json")
    assert json.loads(result.stdout)["fix_copied_to"] == sorted([reporting_id, retyped_id])
    assert result.stderr.count(reporting_id) == 1
    assert receipts.read_bytes() == external_receipts


def test_failed_outcome_cannot_set_resolved_status_without_resolution(ledger, record_upload_error):
    record_upload_error(resolution="Resend")
    with pytest.raises(InvalidInput, match="needs a resolution"):
        ledger.report(record_upload_error(), "failed", resolution_status="resolved")


def test_a_workaround_that_works_again_stays_a_workaround(ledger, record_upload_error):
    record_upload_error(resolution="Switch provider", resolution_status="workaround")
    assert (
        ledger.report(record_upload_error(), "worked", resolution="switch provider").entry["resolution_status"]
        == "workaround"
    )


def test_concurrent_updates_keep_all_list_items(ledger, record_upload_error, tmp_path):
    error_id = record_upload_error(evidence="first.log:1")
    (tmp_path / "other.jsonl").write_bytes(ledger.path.read_bytes())
    ledger.resolve(error_id, "Ours", evidence="ours.log:1")
    Ledger(tmp_path / "other.jsonl").resolve(error_id, "Theirs", evidence="theirs.log:1")
    append_bytes(ledger.path, (tmp_path / "other.jsonl").read_bytes())
    assert ledger.show(error_id).entry["evidence"] == ["first.log:1", "ours.log:1", "theirs.log:1"]


def test_each_fix_recorded_under_one_key_is_kept(ledger, record_upload_error):
    error_id = record_upload_error(key="k", resolution="One")
    record_upload_error(key="k", resolution="Two")
    ledger.resolve(error_id, "Three", evidence="b.log:2")
    for _ in range(2):
        record_upload_error(key="k", resolution="Four", evidence="c.log:3")
    assert get_fix_ranking(ledger) == [(text, 1, 0) for text in ("Four", "Three", "Two", "One")]
    assert ledger.show(error_id).entry["evidence"] == ["b.log:2", "c.log:3"]


def test_purge_preserves_other_lines_including_oversized_ones(ledger):
    others = (
        encode_jsonl(create_error_line("huge", "y" * 6 * 2**20))
        + b"torn\r\n"
        + encode_jsonl(create_error_line("last")).rstrip()
    )
    ledger.path.write_bytes(encode_jsonl(create_error_line("E1"), create_error_line("E1", "z" * 2**21)) + others)
    assert ledger.purge("E1").removed_lines == 2
    assert ledger.path.read_bytes().startswith(others + b'\n{"v":1,"kind":"purge"')


@pytest.mark.parametrize("status", ["waived", "deferred", "unresolved"])
def test_resolve_requires_new_resolution_when_status_is_not_a_fix(ledger, record_upload_error, status):
    error_id = record_upload_error(resolution="Not before the release", resolution_status=status)
    with pytest.raises(InvalidInput, match="not a fix"):
        ledger.resolve(error_id, resolution_status="resolved")
    assert get_problem(ledger).fix is None
    ledger.resolve(error_id, "Resend", resolution_status="workaround")
    assert ledger.resolve(error_id, resolution_status="resolved").entry["resolution"] == "Resend"


def test_a_mistyped_merge_can_be_renamed(ledger, record_upload_error):
    record_upload_error(resolution="Resend")
    record_upload_error(recurrence="uploads")
    for old, new in [("uploads", "upload"), ("upload", "uplod"), ("uplod", "upload"), ("uplod", "uploads")]:
        assert ledger.merge_recurrence(old, new) == get_problem(ledger, old).recurrence == new
    assert get_problem(ledger).count == 2
    assert get_problem(ledger).fix == "Resend"


def test_amend_rejects_placeholder_value(ledger, record_upload_error):
    assert (
        "--evidence is the placeholder"
        in run_cli("amend", record_upload_error(), "--evidence", "...", expected_status=2).stderr
    )


def test_non_string_id_raises_invalid_input(ledger):
    with pytest.raises(InvalidInput, match="is a RecordResult"):
        ledger.resolve(ledger.record("quota", **QUOTA_FIELDS), "Resend")


def test_fix_id_ignores_unicode_normalization_form(ledger, record_upload_error):
    record_upload_error(resolution="Restart the caf\u00e9 worker")
    record_upload_error(resolution="Restart the cafe\u0301 worker")
    assert [fix.worked for fix in get_problem(ledger).fixes] == [2]
