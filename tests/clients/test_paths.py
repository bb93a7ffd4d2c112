"""Paths that are derived from a transcript's content."""

from error_ledger.clients.paths import find_matching_paths


def test_directory_name_with_nul_matches_no_path(tmp_path):
    assert find_matching_paths(tmp_path / "a\0b", "*.jsonl") == []
