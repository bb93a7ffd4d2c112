"""Entry points of sync: remote selection, the per-user cache directory and locking."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from error_ledger.core.ids import compute_digest
from error_ledger.exceptions import InvalidInput, Parameter, StorageError, translate_os_errors
from error_ledger.exchange.sync.remotes.base import Remote
from error_ledger.exchange.sync.remotes.git import GitRemote
from error_ledger.exchange.sync.remotes.url import (
    RemoteAddress,
    RemoteTarget,
    parse_remote,
    resolve_saved_remote,
    validate_push_url,
)
from error_ledger.exchange.sync.state import STATE_FILE_NAME, SyncState
from error_ledger.exchange.sync.transfer import SyncResult, Transfer
from error_ledger.ledger import Ledger
from error_ledger.store.location import create_ledger_directory
from error_ledger.store.store import Store
from error_ledger.store.sync_cache import (
    GIT_CACHE_DIRECTORY,
    acquire_sync_lock,
    get_sync_directory,
    remove_cache_directory,
    remove_git_caches,
)
from error_ledger.utils.extras import format_install_command
from error_ledger.utils.files import (
    create_directory,
    get_user_data_directory,
    is_root_in_user_directory,
    open_data_file,
    remove_file,
    write_atomically,
)

DEFAULT_TIMEOUT = 8.0
_SAVED_REMOTE_FILE_NAME = "remote.json"
# Release 0.1.0 wrote it. It has no purge keys for aliases and receipts.
_OBSOLETE_STATE_FILE_NAME = "state-1.sqlite"


def sync(
    ledger: Ledger,
    remote: str | None = None,
    *,
    pull: bool = True,
    push: bool = True,
    dry_run: bool = False,
    ref: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> SyncResult:
    """Push the lines that are missing from the remote, and append those that are missing from the ledger.

    `remote` defaults to the remote that this user last passed for this ledger on this machine.
    """
    if not (pull or push):
        raise InvalidInput("Pulling and pushing are both disabled. Enable at least one direction.")
    if not 0 < timeout <= 86400:
        raise InvalidInput(t"{Parameter('timeout')} must be greater than 0 seconds and at most one day.")
    store = ledger.store
    with translate_os_errors("sync", "Nothing is lost; sync again."), ExitStack() as stack:
        saved_address = _load_saved_address(store)
        target = _select_target(remote, ref, saved_address)
        if remote and target.address.remote_name and store.location.directory == get_user_data_directory():
            raise InvalidInput(
                f"This repository has no ledger, and your personal ledger ({store.location.path}) contains every"
                " project's errors. Nothing was sent. Run `error-ledger init` here,"
                " or pass the remote's URL to sync your personal ledger."
            )
        if push:
            validate_push_url(target.address)
        sync_directory = stack.enter_context(_open_sync_directory(store))
        stack.enter_context(acquire_sync_lock(os.path.join(sync_directory, "sync"), store.notify))
        if pull and not dry_run:
            # Another user, or a container with another home, may be pulling into the same file.
            create_ledger_directory(store.location)
            stack.enter_context(acquire_sync_lock(store.file.path + ".sync", store.notify))
        remote_directory = os.path.join(
            sync_directory, compute_digest(os.fsencode(f"{target.address.url} {target.address.ref}"))
        )
        create_directory(remote_directory)
        remove_file(os.path.join(remote_directory, _OBSOLETE_STATE_FILE_NAME))
        if is_root_in_user_directory(sync_directory):
            # git would leave files that the owner of `sync_directory` can neither update nor delete.
            stack.callback(remove_git_caches, sync_directory)
        backend = stack.enter_context(
            closing(_open_remote(target, remote_directory, timeout, store, push and not dry_run))
        )
        # A pull-only sync must not replace the default remote, to which a later sync pushes every line.
        if not dry_run and target.address != saved_address and (push or not saved_address):
            # Save after the first response, so that a mistyped remote is not saved and an interrupted sync can resume.
            backend.fetch_position()
            _save_address(sync_directory, target.address)

        def run_transfer(state: SyncState) -> SyncResult:
            result = Transfer(store, backend, state, pull=pull, push=push, dry_run=dry_run).run_with_retries(
                target.address.url
            )
            if result.purged and not dry_run:
                backend.close()
                remove_git_caches(sync_directory)
            return result

        result = _run_with_state(os.path.join(remote_directory, STATE_FILE_NAME), run_transfer)
    if (result.pulled or result.purged) and not dry_run:
        store.update_index()
    return result


def forget_remote(ledger: Ledger) -> str | None:
    """Delete the saved remote and the caches of all remotes. Return the saved remote's URL, if any."""
    saved_address, sync_directory = _load_saved_address(ledger.store), get_sync_directory(ledger.store)
    if os.path.isdir(sync_directory):
        with (
            translate_os_errors(f"remove {sync_directory}"),
            acquire_sync_lock(os.path.join(sync_directory, "sync"), ledger.store.notify),
        ):
            remove_cache_directory(sync_directory)
    return saved_address.url if saved_address else None


def _select_target(remote: str | None, ref: str | None, saved_address: RemoteAddress | None) -> RemoteTarget:
    if remote is not None:
        target = parse_remote(remote, ref)
        # Reuse the saved ref, so that omitting `ref` does not split a team across two refs.
        if saved_address and not ref and saved_address.url == target.address.url:
            target.address = target.address._replace(ref=saved_address.ref)
        return target
    if not saved_address:
        raise InvalidInput(
            "No remote is saved for this ledger on this machine, so nothing was sent."
            " Pass one: error-ledger sync REMOTE"
        )
    if ref:
        raise InvalidInput(t"{Parameter('ref')} requires an explicit remote.")
    return resolve_saved_remote(saved_address)


def _open_remote(target: RemoteTarget, remote_directory: str, timeout: float, store: Store, may_create: bool) -> Remote:
    if not target.address.is_postgres:
        return GitRemote(target, os.path.join(remote_directory, GIT_CACHE_DIRECTORY), timeout, store.progress)
    try:
        # psycopg is an optional dependency, and slow to import.
        from error_ledger.exchange.sync.remotes.postgres import PostgresRemote  # noqa: PLC0415
    except ImportError:
        raise InvalidInput(f"A PostgreSQL remote needs the extra: {format_install_command('postgres')}") from None
    return PostgresRemote(target, timeout, may_create=may_create)


def _run_with_state(path: str, callback: Callable[[SyncState], SyncResult], *, is_retry: bool = False) -> SyncResult:
    """Call `callback` with the state at `path`. If the database is corrupt, delete it and retry once."""
    # SQLite would create the file with the wrong owner and mode.
    os.close(open_data_file(path, os.O_WRONLY | os.O_CREAT))
    try:
        with closing(sqlite3.connect(path)) as connection:
            return callback(SyncState(connection))
    except sqlite3.DatabaseError as error:
        for name in (path, path + "-journal"):
            Path(name).unlink(missing_ok=True)
        if is_retry:
            raise StorageError(f"Could not write {path}: {error}. Nothing is lost; sync again.") from error
    return _run_with_state(path, callback, is_retry=True)


@contextmanager
def _open_sync_directory(store: Store) -> Iterator[str]:
    sync_directory = get_sync_directory(store)
    with suppress(OSError):
        create_directory(get_user_data_directory())
        create_directory(sync_directory)
    if os.access(sync_directory, os.W_OK):
        yield sync_directory
        return
    store.notify(f"{sync_directory} is not writable, so this sync compares every line and its remote is not saved.")
    with tempfile.TemporaryDirectory(prefix="error-ledger-") as temporary_directory:
        yield temporary_directory


def _load_saved_address(store: Store) -> RemoteAddress | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        saved = json.loads(Path(get_sync_directory(store), _SAVED_REMOTE_FILE_NAME).read_bytes())
        return RemoteAddress(saved["url"], saved.get("ref"), saved.get("repository"), saved.get("remote_name"))
    return None


def _save_address(sync_directory: str, address: RemoteAddress) -> None:
    with write_atomically(os.path.join(sync_directory, _SAVED_REMOTE_FILE_NAME)) as file:
        saved = {
            "url": address.url,
            "ref": address.ref,
            "repository": address.repository,
            "remote_name": address.remote_name,
        }
        file.write(json.dumps(saved).encode())
