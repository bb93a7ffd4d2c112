"""Installation, verification and removal of one client's integration."""

import os
import shutil
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from error_ledger.agents.hooks.state import get_recent_hook_errors
from error_ledger.agents.install.components import HooksComponent
from error_ledger.agents.install.layouts import LAYOUTS, InstallTarget
from error_ledger.agents.install.next_steps import get_next_steps
from error_ledger.agents.install.plan import FileChange, apply_changes, plan_changes
from error_ledger.core.entries import JsonObject
from error_ledger.exceptions import InvalidInput, LedgerError, Parameter
from error_ledger.ledger import Ledger
from error_ledger.schema import parse_choice
from error_ledger.utils.git_roots import find_git_root
from error_ledger.utils.progress import ProgressCallback


@dataclass(frozen=True)
class InstallResult:
    changes: list[FileChange]
    ledger: str | None = None
    # Manual steps, such as granting trust.
    next_steps: list[str] = field(default_factory=list)
    # Set by `check`: defects of the installation, and recent lines of the hooks' error log.
    problems: list[str] = field(default_factory=list)
    hook_faults: list[str] = field(default_factory=list)

    def as_json(self) -> JsonObject:
        return {
            "changes": [change.as_json() for change in self.changes],
            "ledger": self.ledger,
            "next_steps": self.next_steps,
            "problems": self.problems,
            "hook_faults": self.hook_faults,
        }


class Installer:
    """Manages a client's integration for the project that contains the working directory, or with `user` for all."""

    def __init__(self, client: str, *, user: bool = False, ledger_path: str | None = None) -> None:
        self.client = parse_choice("client", client, LAYOUTS)
        self._ledger_path = ledger_path
        project = None if user else _find_project_directory()
        ledger_arguments = ["--ledger", Ledger.locate(ledger_path).path] if ledger_path else []
        cli_command = [_resolve_program("error-ledger", prefer_name=not user), *ledger_arguments]
        hook_program = [_resolve_program("error-ledger-hook", prefer_name=not user), *ledger_arguments]
        self._target = InstallTarget(project, cli_command, hook_program)
        self._components = LAYOUTS[self.client](self._target)

    def install(self, *, dry_run: bool = False, progress: ProgressCallback | None = None) -> InstallResult:
        """Write the client's files, mark the ledger as trusted and build its index."""
        changes = plan_changes(self._components)
        # A project installation implies trust in the project's ledger. A user installation does not.
        ledger = Ledger(self._ledger_path, trusted_only=self._target.project is None, progress=progress)
        if not dry_run:
            apply_changes(changes)
            ledger.mark_trusted()
            # Hooks do not wait for an index build, so without this the first failure would get no fix.
            ledger.update_index()
        ledger_path = ledger.location.path
        return InstallResult(changes, ledger_path, get_next_steps(self.client, self._target, ledger_path, changes))

    def uninstall(self, *, dry_run: bool = False) -> InstallResult:
        """Remove the integration. Preserve the ledger, and a skill that another client still uses."""
        shared_paths = self._find_paths_of_other_clients()
        components = [component for component in self._components if component.path not in shared_paths]
        changes = plan_changes(components, remove=True)
        if not dry_run:
            apply_changes(changes)
        return InstallResult(changes)

    def check(self) -> InstallResult:
        """Report missing or outdated files, an untrusted or unreadable ledger, and recent hook errors."""
        changes = plan_changes(self._components)
        problems = [self._describe_change(change) for change in changes if change.action != "keep"]
        location = Ledger.locate(self._ledger_path, trusted_only=True)
        if self._target.project and (untrusted := Ledger.locate_untrusted(self._ledger_path)):
            problems.append(f"{untrusted.path}: hooks ignore this ledger until you run `install` or `init` here")
        try:
            Ledger(location).update_index()
        except LedgerError as error:
            problems.append(str(error))
        next_steps = get_next_steps(self.client, self._target, location.path, changes)
        return InstallResult(changes, location.path, next_steps, problems, get_recent_hook_errors())

    def _describe_change(self, change: FileChange) -> str:
        """Describe a file that `install` would change, and name the hooks that an earlier installation lacks."""
        problem = f"{change.path}: {' and '.join(change.labels)} missing or out of date"
        hooks = self._components[0]
        if isinstance(hooks, HooksComponent) and hooks.path == change.path and change.before:
            events = hooks.list_missing_events(change.before.removeprefix("\ufeff"))
            if 0 < len(events) < len(hooks.groups):
                return f"{problem}. It needs new hooks for {', '.join(events)}; the installed ones still work"
        return problem

    def _find_paths_of_other_clients(self) -> set[Path]:
        """Return the component paths of every other client whose hook is installed in this scope."""
        paths: set[Path] = set()
        for components in (build(self._target) for client, build in LAYOUTS.items() if client != self.client):
            with suppress(LedgerError):
                if plan_changes(components[:1], remove=True)[0].action != "keep":
                    paths.update(component.path for component in components)
        return paths


def _find_project_directory() -> Path:
    """Return the repository root, or else the working directory. A repository that contains $HOME is ignored."""
    cwd, home = Path.cwd(), Path.home().resolve()
    if cwd == home:
        raise InvalidInput(
            t"Settings in the home directory apply to every project. Pass {Parameter('user')}, or change to a project."
        )
    root = find_git_root(str(cwd))
    return Path(root) if root and not home.is_relative_to(root) else cwd


def _resolve_program(name: str, *, prefer_name: bool) -> str:
    """Return the absolute path of the program `name`.

    With `prefer_name`, return `name` itself if PATH resolves it with no virtual environment active, so that the
    settings can be committed.
    """
    script_directories = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent)]
    installed_path = shutil.which(name, path=os.pathsep.join(script_directories)) or shutil.which(name)
    if installed_path is None:
        raise InvalidInput(f"{name} is not installed, so no client could run it. Install the package first.")
    venv = Path(sys.prefix) if sys.prefix != sys.base_prefix else None
    global_directories = [
        directory
        for directory in os.get_exec_path()
        if Path(directory).is_absolute() and Path(directory).parent != venv
    ]
    global_path = shutil.which(name, path=os.pathsep.join(global_directories))
    if global_path and Path(global_path).samefile(installed_path):
        return name if prefer_name else Path(global_path).as_posix()
    return Path(installed_path).absolute().as_posix()
