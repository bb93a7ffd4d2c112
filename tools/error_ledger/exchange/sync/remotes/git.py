"""A git remote: one ref, whose commits add chunks of lines. Only a purge modifies a chunk. A position is a commit id.

    FORMAT                                    identifies the ref as a ledger
    PURGED-LINES-IN-HISTORY                   present while the server refuses to replace the history
    errors/2027/01/02/09/1407120431-8F2KQ7M4-0000.jsonl
    purges/..., receipts/...

One directory per hour keeps the trees that a commit rewrites small, regardless of the chunk count.
"""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from io import BytesIO
from itertools import count
from string.templatelib import Template
from typing import NamedTuple

from error_ledger.core.ids import generate_token
from error_ledger.exceptions import Parameter, StorageError
from error_ledger.exchange.sync.records import ERRORS, RECEIPTS, OutgoingLine
from error_ledger.exchange.sync.remotes.base import (
    IDLE_TIMEOUT_FACTOR,
    RETRY_ADVICE,
    PushConflict,
    RemoteBatch,
    WriteResult,
)
from error_ledger.exchange.sync.remotes.git_process import GitProcess
from error_ledger.exchange.sync.remotes.url import DEFAULT_REF, RemoteTarget
from error_ledger.store.purge_match import build_purge_matcher, build_receipt_purge_matcher
from error_ledger.utils.parallel import split_batches
from error_ledger.utils.progress import ProgressCallback

_FORMAT_MARKER = b"error-ledger sync 1\n"
# In read order. Purges are first, so that a new ledger never writes the lines of a purged error.
_STREAM_BY_DIRECTORY = {"purges": ERRORS, "errors": ERRORS, "receipts": RECEIPTS}
_CHUNK_BYTES = 1024 * 1024
_READ_BYTES = 2 * _CHUNK_BYTES
_MAX_CHUNK_BYTES = 16 * _CHUNK_BYTES
_REMOTE_NAME = "error-ledger-sync"
# Has no fetch refspec, so a push leaves _FETCHED_REF unchanged. After a kill, `fetch_position` detects the old history.
_UNTRACKED_REMOTE_NAME = "error-ledger-rewrite"
_HISTORY_MARKER = "PURGED-LINES-IN-HISTORY"
_FETCHED_REF, _STAGING_REF = "refs/sync/fetched", "refs/sync/staging"
_MAX_LOCK_RETRIES = 6
_END_OF_STREAM = b"\nget-mark :1\ndone\n"
_REF_LOCK_ERROR = re.compile(r"cannot lock ref|failed to (lock|update ref)|stale info")
_AUTHENTICATION_ERROR = re.compile(
    r"could not read (Username|Password)|Authentication failed|Permission denied \(|Host key ver"
)


class _Chunk(NamedTuple):
    blob: bytes
    size: int


class GitRemote:
    batch_bytes = 24 * _CHUNK_BYTES
    filters_writes = False

    def __init__(
        self, target: RemoteTarget, cache_directory: str, timeout: float, progress: ProgressCallback | None = None
    ) -> None:
        self._target, self._timeout, self._progress = target, timeout, progress
        self._ref = target.address.ref or DEFAULT_REF
        settings = [
            (f"remote.{_REMOTE_NAME}.url", target.full_url),
            (f"remote.{_REMOTE_NAME}.fetch", f"+{self._ref}:{_FETCHED_REF}"),
            (f"remote.{_UNTRACKED_REMOTE_NAME}.url", target.full_url),
        ]
        if os.path.isabs(target.full_url) or target.full_url.startswith("file://"):
            # upload-pack runs locally. Its delta search finds nothing, and would take half the time of a first pull.
            settings.append((f"remote.{_REMOTE_NAME}.uploadpack", "git -c pack.window=0 upload-pack"))
            # Unpacking a large push into loose objects would compress every chunk again.
            settings.append((f"remote.{_REMOTE_NAME}.receivepack", "git -c receive.unpackLimit=16 receive-pack"))
        if target.secrets:
            # Otherwise git passes an accepted password to the credential helpers, which store it.
            settings.append(("credential.helper", ""))
        self._git = GitProcess(cache_directory, target.address.repository, settings)
        self._tip = ""
        self._needs_gc = False
        self._lock_retry_count = 0

    def fetch_position(self) -> str:
        remote_tip, cached_tip = self._query_remote_tip(), self._get_cached_tip()
        if remote_tip and remote_tip != cached_tip:
            self._fetch_ref()
        self._tip = self._get_cached_tip() if remote_tip else ""
        if not self.has_position(cached_tip):
            # The history was replaced, probably to remove a secret that the cached history also contains.
            self._git.recreate_repository()
            return self.fetch_position()
        if self._tip:
            self._validate_format()
        return self._tip

    def has_position(self, position: str) -> bool:
        if position in ("", self._tip):
            return True
        return (
            bool(self._tip)
            and not self._git.run_local_command("merge-base", "--is-ancestor", position, self._tip).exit_code
        )

    def read_batches(self, since: str) -> Iterator[RemoteBatch]:
        new_chunks = self._list_new_chunks(since) if since != self._tip else {}
        completed, total = 0, sum(chunk.size for chunks in new_chunks.values() for chunk in chunks)
        for directory, chunks in new_chunks.items():
            for group in split_batches(chunks, lambda chunk: chunk.size, _READ_BYTES):
                completed += sum(chunk.size for chunk in group)
                yield RemoteBatch(_STREAM_BY_DIRECTORY[directory], self._read_lines(group), completed, total)

    def write_lines(self, lines: Sequence[OutgoingLine]) -> WriteResult:
        commit = self._import_commit(self._build_commit_stream(lines))
        if (failure := self._push_commit(commit, _REMOTE_NAME)) is not None:
            raise self._build_remote_error("push to", failure)
        return WriteResult(commit, len(lines), is_contiguous=True)

    def remove_purged_lines(
        self, purge_keys: Collection[str], *, has_purged_lines: bool, may_write: bool
    ) -> str | None:
        is_marked = bool(self._tip and purge_keys and self._run_git("ls-tree", self._tip, _HISTORY_MARKER))
        if not (has_purged_lines or is_marked):
            return None
        if may_write:
            notice = self._rewrite_ref(
                list(self._build_purge_changes(purge_keys)) if has_purged_lines else [], is_marked
            )
        else:
            notice = f"The remote's {self._ref} still contains purged lines. A sync that pushes removes them."
        # The local repository contains the old history.
        self._git.recreate_repository()
        self._needs_gc = False
        return notice

    def close(self) -> None:
        if self._needs_gc:
            self._needs_gc = False
            self._git.run_local_command("gc", "--auto", "--quiet")

    def _import_commit(self, stream: Iterable[bytes]) -> str:
        commit = self._run_git("fast-import", "--quiet", "--force", "--done", stdin=stream).decode().strip()
        self._needs_gc = True
        return commit

    def _push_commit(self, commit: str, remote_name: str) -> str | None:
        """Compare-and-swap the ref from the fetched tip to `commit`. Return git's message on failure."""
        # A plain fast-forward push would restore a history that was just deleted. The lease prevents that.
        lease, refspec = f"--force-with-lease={self._ref}:{self._tip}", f"{commit}:{self._ref}"
        result = self._git.run_remote_command(
            "push",
            "--progress",
            "--no-verify",
            lease,
            remote_name,
            refspec,
            idle_timeout=self._timeout * IDLE_TIMEOUT_FACTOR,
        )
        if result.exit_code and (remote_tip := self._query_remote_tip()) != commit:
            if remote_tip != self._tip or (_REF_LOCK_ERROR.search(result.stderr) and self._should_retry_locked_ref()):
                raise PushConflict
            return result.stderr
        self._tip, self._lock_retry_count = commit, 0
        return None

    def _rewrite_ref(self, changes: list[bytes], is_marked: bool) -> str:
        """Push the tip with `changes` as a root commit, else as a child commit. Return a notice of what remains."""

        def push_changes(*commands: bytes) -> str | None:
            stream = [self._build_commit_header(b"Remove purged lines"), *commands, *changes, _END_OF_STREAM]
            return self._push_commit(self._import_commit(stream), _UNTRACKED_REMOTE_NAME)

        tree = self._run_git("rev-parse", f"{self._tip}^{{tree}}").strip()
        failure = push_changes(b'M 040000 %b ""\n' % tree, f"D {_HISTORY_MARKER}\n".encode())
        if failure is None:
            return (
                f"Removed the purged lines from the remote's {self._ref} and its history."
                " The server keeps the unreachable objects until it collects garbage."
            )
        marker = f"from {self._tip}\nM 100644 inline {_HISTORY_MARKER}\n".encode() + _encode_data_command(b"")
        is_tip_clean = (is_marked and not changes) or push_changes(marker) is None
        remaining_state = (
            "Its tip is clean, but its history still contains" if is_tip_clean else "Its tip still contains"
        )
        advice = f"{remaining_state} purged lines. Allow a force push to {self._ref} and sync again."
        return f"{self._target.format_failure('rewrite the history of', failure)} {advice}"

    def _build_purge_changes(self, purge_keys: Collection[str]) -> Iterator[bytes]:
        """Yield the fast-import commands that remove the lines of `purge_keys` from the tip, and keep all others."""
        is_purged_ledger_line = build_purge_matcher(purge_keys)
        is_purged_receipt = build_receipt_purge_matcher(purge_keys)
        files = []
        # Without -z, paths are quoted in the form that fast-import reads.
        for row in self._run_git("ls-tree", "-r", "-l", self._tip, *_STREAM_BY_DIRECTORY).splitlines():
            metadata, _, path = row.partition(b"\t")
            mode, _, blob, size = metadata.split()
            if mode.startswith(b"100"):
                files.append((path, _Chunk(blob, int(size))))
        for group in split_batches(files, lambda file: file[1].size, _READ_BYTES):
            for (path, _), content in zip(group, self._read_chunks([chunk for _, chunk in group]), strict=True):
                is_purged_line = is_purged_receipt if path.startswith(b"receipts/") else is_purged_ledger_line
                retained = b"".join(line for line in BytesIO(content) if not is_purged_line(line))
                if retained != content:
                    yield (
                        b"M 100644 inline %b\n%b" % (path, _encode_data_command(retained))
                        if retained
                        else b"D %b\n" % path
                    )

    def _should_retry_locked_ref(self) -> bool:
        """Count a ref lock failure. The lock belongs to a concurrent push, or was left by a server crash."""
        self._lock_retry_count += 1
        return self._lock_retry_count <= _MAX_LOCK_RETRIES

    def _query_remote_tip(self) -> str:
        result = self._git.run_remote_command("ls-remote", _REMOTE_NAME, self._ref, idle_timeout=self._timeout)
        if result.exit_code:
            raise self._build_remote_error("reach", result.stderr)
        rows = [row.partition("\t") for row in result.stdout.decode(errors="replace").splitlines()]
        return next((commit for commit, _, ref in rows if ref == self._ref), "")

    def _get_cached_tip(self) -> str:
        result = self._git.run_local_command("rev-parse", "--quiet", "--verify", f"{_FETCHED_REF}^{{commit}}")
        return result.stdout.decode().strip()

    def _fetch_ref(self) -> None:
        def report_progress(percent: int) -> None:
            if self._progress:
                self._progress("Fetching", percent, 100)

        options = ("--progress", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
        for attempt in count():
            result = self._git.run_remote_command(
                "fetch",
                *options,
                _REMOTE_NAME,
                idle_timeout=self._timeout * IDLE_TIMEOUT_FACTOR,
                progress=report_progress,
            )
            if not result.exit_code:
                break
            if attempt or not re.search("bad object|corrupt|is empty|broken|cannot lock ref", result.stderr):
                raise self._build_remote_error("fetch from", result.stderr)
            self._git.recreate_repository()
        self._needs_gc = True
        report_progress(100)

    def _validate_format(self) -> None:
        output = self._run_git("cat-file", "--batch", stdin=[f"{self._tip}:FORMAT\n".encode()])
        content = output.partition(b"\n")[2]
        if content.startswith(_FORMAT_MARKER):
            return
        if content.startswith(b"error-ledger sync "):
            raise self._target.build_error("use", f"{self._ref} has a newer layout", "Upgrade error-ledger.")
        advice = t"Set {Parameter('ref')} to an unused ref."
        raise self._target.build_error("use", f"{self._ref} does not contain a ledger", advice)

    def _list_new_chunks(self, since: str) -> dict[str, list[_Chunk]]:
        base = since or self._run_git("hash-object", "-t", "tree", "--stdin").decode().strip()
        fields = self._run_git("diff-tree", "-r", "-z", "--no-renames", "--diff-filter=AM", base, self._tip).split(
            b"\0"
        )
        directory_by_blob = {
            change.split()[3]: directory
            for change, path in zip(fields[::2], fields[1::2], strict=False)
            if (directory := path.partition(b"/")[0].decode(errors="replace")) in _STREAM_BY_DIRECTORY
            and change[8:11] == b"100"
        }
        new_chunks: dict[str, list[_Chunk]] = {directory: [] for directory in _STREAM_BY_DIRECTORY}
        sizes = self._run_git(
            "cat-file", "--batch-check=%(objectsize)", stdin=[blob + b"\n" for blob in directory_by_blob]
        )
        for (blob, directory), size in zip(directory_by_blob.items(), sizes.splitlines(), strict=True):
            if not size.isdigit():
                raise self._discard_corrupt_cache("an object is missing")
            if int(size) > _MAX_CHUNK_BYTES:
                raise self._target.build_error("read", f"the chunk {blob.decode()} is over the limit of 16 MB")
            new_chunks[directory].append(_Chunk(blob, int(size)))
        return new_chunks

    def _read_lines(self, chunks: Sequence[_Chunk]) -> list[bytes]:
        return [line for content in self._read_chunks(chunks) for line in content.split(b"\n") if line]

    def _read_chunks(self, chunks: Sequence[_Chunk]) -> Iterator[bytes]:
        output = BytesIO(self._run_git("cat-file", "--batch", stdin=[chunk.blob + b"\n" for chunk in chunks]))
        for chunk in chunks:
            if output.readline().split() != [chunk.blob, b"blob", b"%d" % chunk.size]:
                raise self._discard_corrupt_cache("an object is missing")
            yield output.read(chunk.size + 1)[:-1]

    def _build_commit_header(self, subject: bytes) -> bytes:
        name, email = (
            re.sub("[<>\n]", "", self._git.settings.get(key) or default)
            for key, default in (("user.name", "error-ledger"), ("user.email", "error-ledger@localhost"))
        )
        header = f"commit {_STAGING_REF}\nmark :1\ncommitter {name} <{email}> {int(time.time())} +0000\n"
        return header.encode(errors="replace") + _encode_data_command(subject + b" [skip ci]\n")

    def _build_commit_stream(self, lines: Sequence[OutgoingLine]) -> Iterator[bytes]:
        """Yield a fast-import stream, which needs no index or identity and applies no filters or newline conversion."""
        yield self._build_commit_header(b"Add %d line(s)" % len(lines))
        yield (
            f"from {self._tip}\n".encode()
            if self._tip
            else b"M 100644 inline FORMAT\n" + _encode_data_command(_FORMAT_MARKER)
        )
        path_prefix = f"{datetime.now(UTC):%Y/%m/%d/%H/%M%S%f}-{generate_token(8)}"
        for directory in _STREAM_BY_DIRECTORY:
            encoded_lines = [line.data for line in lines if ("purges" if line.is_purge else line.stream) == directory]
            for index, chunk in enumerate(split_batches(encoded_lines, len, _CHUNK_BYTES)):
                yield f"M 100644 inline {directory}/{path_prefix}-{index:04}.jsonl\n".encode() + _encode_data_command(
                    b"".join(chunk)
                )
        yield _END_OF_STREAM

    def _run_git(self, *arguments: str, stdin: Iterable[bytes] = ()) -> bytes:
        result = self._git.run_local_command(*arguments, stdin=stdin)
        if result.exit_code:
            raise self._discard_corrupt_cache(result.stderr)
        return result.stdout

    def _discard_corrupt_cache(self, cause: str) -> StorageError:
        self._git.recreate_repository()
        return self._target.build_error("use the local copy of", cause, "The copy was discarded; sync again.")

    def _build_remote_error(self, operation: str, cause: str) -> StorageError:
        advice: str | Template = RETRY_ADVICE
        if _AUTHENTICATION_ERROR.search(cause):
            advice = "sync never prompts, and never stores a password: use a credential helper or ssh-agent."
        elif "remote rejected" in cause and not self._tip and self._ref == DEFAULT_REF:
            advice = (
                t"If the server accepts only branches, set {Parameter('ref')} to refs/heads/error-ledger everywhere."
            )
        return self._target.build_error(operation, cause, advice)


def _encode_data_command(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
