"""One append-only ledger of AI-agent run failures and their fixes."""

from error_ledger._version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from error_ledger.core.filters import Filters as Filters
    from error_ledger.core.problems import Problem as Problem
    from error_ledger.diagnosis.engine import Diagnosis as Diagnosis
    from error_ledger.diagnosis.engine import diagnose as diagnose
    from error_ledger.exceptions import InvalidInput as InvalidInput
    from error_ledger.exceptions import LedgerError as LedgerError
    from error_ledger.exceptions import NotFound as NotFound
    from error_ledger.exceptions import StorageError as StorageError
    from error_ledger.ledger import Ledger as Ledger

# Imported on first use, so that a hook that exits early does not load the library.
_MODULE_BY_NAME = {
    "Diagnosis": "diagnosis.engine",
    "Filters": "core.filters",
    "InvalidInput": "exceptions",
    "Ledger": "ledger",
    "LedgerError": "exceptions",
    "NotFound": "exceptions",
    "Problem": "core.problems",
    "StorageError": "exceptions",
    "diagnose": "diagnosis.engine",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_MODULE_BY_NAME[name]}", fromlist=[name]), name)
