"""One file that holds the bytecode of every module that the hook imports.

Finding and reading about 170 separate files would be a tenth of a hook call. As with a `.pyc` file, an entry is used
only while its source's size and modification time are unchanged. The file is executable content, so it is stored beside
this module's own bytecode, and never in a directory that a sandboxed agent may write to.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from io import BytesIO

# Importing these here would bypass the cache.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import BinaryIO

type _Signature = tuple[int, int] | None
# The source's path and signature, and the offset and length of its marshaled code.
type _Entry = tuple[str, _Signature, int, int]

_OWN_BYTECODE_PATH = str(__spec__.cached)
_CACHE_PATH = f"{_OWN_BYTECODE_PATH}.modules"
# A copied environment must not load the modules of its original.
_INSTALLATION_KEY = (sys.version, sys.base_prefix, __file__)
_PACKAGE_DIRECTORY = sys.modules["error_ledger"].__path__[0]
_STDLIB_DIRECTORY = os.path.dirname(os.__file__)


class _CachedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self._code)
        return code


class CodeCache:
    """A context manager. It supplies the imports in its block, and afterwards stores those that it lacked."""

    def __enter__(self) -> None:
        self._earlier_names = set(sys.modules)
        self._file, self._entries = _open_cache()
        self._code_offset = self._file.tell()
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        loaders = [getattr(sys.modules[name], "__loader__", None) for name in sys.modules.keys() - self._earlier_names]
        new_loaders = [loader for loader in loaders if type(loader) is SourceFileLoader and _is_cacheable(loader)]
        with self._file:
            # An installation that keeps no bytecode, or cannot be written, gets no cache.
            if not (new_loaders and os.access(_OWN_BYTECODE_PATH, os.W_OK)):
                return
            modules = {name: (*entry[:2], self._read_code(entry)) for name, entry in self._entries.items()}
        for loader in new_loaders:
            # The signature is read first, so that a concurrent edit invalidates the entry.
            modules[loader.name] = loader.path, _get_signature(loader.path), marshal.dumps(loader.get_code(loader.name))
        _write_cache(modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (entry := self._entries.get(name)):
            return None
        source_path, signature, _, _ = entry
        if not signature or signature != _get_signature(source_path):
            return None
        # `spec_from_file_location` would derive these attributes from the path, more slowly than the code is read.
        spec = ModuleSpec(name, _CachedLoader(name, source_path, self._read_code(entry)), origin=source_path)
        spec.has_location, spec.cached = True, _CACHE_PATH
        if source_path.endswith(f"{os.sep}__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(source_path)]
        return spec

    def _read_code(self, entry: _Entry) -> bytes:
        _, _, offset, length = entry
        self._file.seek(self._code_offset + offset)
        return self._file.read(length)


def _is_cacheable(loader: SourceFileLoader) -> bool:
    """Return whether the module is in this package or the standard library. Any other depends on sys.path.

    The name does not show it: a module on one project's PYTHONPATH can shadow a standard one.
    """
    stdlib_path = os.path.join(_STDLIB_DIRECTORY, loader.name.partition(".")[0])
    return loader.path.startswith((_PACKAGE_DIRECTORY + os.sep, stdlib_path + os.sep, f"{stdlib_path}.py"))


def _get_signature(path: str) -> _Signature:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _open_cache() -> tuple[BinaryIO, dict[str, _Entry]]:
    """Return the file, positioned after its header, and its entries. An unusable file has no entries."""
    file: BinaryIO = BytesIO()
    try:
        # A larger buffer would read mostly the code of other modules.
        file = open(_CACHE_PATH, "rb", buffering=512)  # noqa: SIM115
        installation_key, code_size, entries = marshal.loads(marshal.load(file))
        is_usable = installation_key == _INSTALLATION_KEY and file.tell() + code_size == os.fstat(file.fileno()).st_size
    except OSError, EOFError, ValueError, TypeError:
        return file, {}
    return file, entries if is_usable else {}


def _write_cache(modules: dict[str, tuple[str, _Signature, bytes]]) -> None:
    """Write a header and then the code of `modules`, which maps each name to a path, a signature and code."""
    # Deferred: at module level, these would be imported before the cache is in use.
    from contextlib import suppress  # noqa: PLC0415

    from error_ledger.utils.files import write_atomically  # noqa: PLC0415

    entries: dict[str, _Entry] = {}
    offset = 0
    for name, (path, signature, code) in modules.items():
        entries[name] = path, signature, offset, len(code)
        offset += len(code)
    with suppress(OSError), write_atomically(_CACHE_PATH, mode=0o644) as file:
        # `marshal.load` reads one bytes object much faster than a nested structure.
        marshal.dump(marshal.dumps((_INSTALLATION_KEY, offset, entries)), file)
        file.writelines(code for _, _, code in modules.values())
