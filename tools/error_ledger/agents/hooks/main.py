"""The `error-ledger-hook CLIENT` entry point. It handles one event from stdin, and always exits with status 0."""

# ruff: noqa: PLC0415

import gc
import os
import sys

from error_ledger.agents.hooks.code_cache import CodeCache


def main() -> None:
    gc.disable()
    arguments = sys.argv[1:]
    try:
        with CodeCache():
            from error_ledger.agents.hooks.dispatch import run_hook

            run_hook(arguments)
        sys.stdout.flush()
    except BaseException as error:
        from error_ledger.agents.hooks.state import log_hook_error

        log_hook_error(arguments[0] if arguments else "", error)
    finally:
        # Exit status 2 would block the client's tool call. os._exit also skips the cost of interpreter shutdown.
        os._exit(0)
