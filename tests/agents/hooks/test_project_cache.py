import subprocess

from error_ledger.agents.hooks.context import get_cached_project
from error_ledger.clients.project import get_project

COMMIT = ("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "--message")


def test_cached_project_follows_each_change_of_identity(tmp_path, monkeypatch):
    directory = tmp_path / "shop"
    directory.mkdir()
    projects = []
    for arguments in (
        ("--version",),
        ("init",),
        (*COMMIT, "first root"),
        ("checkout", "--orphan", "other"),
        (*COMMIT, "second root"),
        ("remote", "add", "origin", "https://example.com/team/shop.git"),
    ):
        subprocess.run(["git", *arguments], cwd=directory, check=True, capture_output=True)
        projects.append(get_project(str(directory)))

        assert get_cached_project(str(directory)) == projects[-1]
        if projects[-1].startswith("commit:") and "commit" in arguments:
            with monkeypatch.context() as patch:
                patch.setenv("PATH", "")
                assert get_cached_project(str(directory)) == projects[-1]
    assert len(set(projects)) == 4
