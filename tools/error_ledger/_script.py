"""Runs `record.py`, `query.py` or `schema.py` from a checkout as the command of that name."""

import os
import sys
from importlib import import_module


def run_command(command: str) -> None:
    # Python put the package directory first on sys.path, where `schema` and `agents` would shadow other packages.
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    sys.exit(import_module("error_ledger.cli.main").main([command, *sys.argv[1:]]))
