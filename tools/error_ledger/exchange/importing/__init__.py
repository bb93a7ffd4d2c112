"""Import tables and other ledgers. Every row is validated before the first one is written."""

from collections.abc import Iterable
from pathlib import Path

from error_ledger.exchange.importing.importer import Importer
from error_ledger.exchange.importing.result import ImportResult
from error_ledger.exchange.options import ImportOptions
from error_ledger.ledger import Ledger, StrPath

__all__ = ["ImportResult", "import_files"]


def import_files(
    ledger: Ledger,
    paths: Iterable[StrPath],
    options: ImportOptions | None = None,
    *,
    skip_invalid: bool = False,
    dry_run: bool = False,
    apply_purges: bool = False,
) -> ImportResult:
    """Add the errors in `paths` to `ledger`.

    An invalid row raises InvalidInput before anything is written, unless `skip_invalid` or `dry_run` is set.
    Another ledger's purges are ignored unless `apply_purges` is set, since they delete errors permanently and `sync`
    propagates them.
    """
    importer = Importer(ledger, options or ImportOptions())
    importer.stage_files(map(Path, paths))
    if not (skip_invalid or dry_run) and (result := importer.build_result()).invalid_count:
        raise result.build_invalid_rows_error()
    importer.import_staged_rows(dry_run=dry_run, apply_purges=apply_purges)
    return importer.build_result()
