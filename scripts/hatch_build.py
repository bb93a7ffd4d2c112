"""The build hook that stores the prefix index of the diagnosis rules, so that no process has to build it."""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrefixIndexHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        source_directory = Path(self.root, "tools")
        sys.path.insert(0, str(source_directory))
        from error_ledger.diagnosis.rules.loader import PREFIX_INDEX_PATH, encode_prefix_index  # noqa: PLC0415

        self.output_directory = TemporaryDirectory()
        if version == "editable":
            # The index is optional, and the checkout may be read-only.
            with suppress(OSError):
                Path(PREFIX_INDEX_PATH).write_bytes(encode_prefix_index())
        else:
            output_path = Path(self.output_directory.name, "index")
            output_path.write_bytes(encode_prefix_index())
            build_data["force_include"][str(output_path)] = str(Path(PREFIX_INDEX_PATH).relative_to(source_directory))

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self.output_directory.cleanup()
