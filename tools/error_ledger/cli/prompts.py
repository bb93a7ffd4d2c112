"""Read one key or one line from the terminal."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress

import typer

_END_OF_TRANSMISSION = "\x04"
# An escape sequence or pasted text is read whole, so that none of its characters counts as a key.
_READ_SIZE = 4096


def read_key(prompt: str, keys: Collection[str]) -> str:
    """Print `prompt`, and return the first of `keys` that is pressed afterwards. Raise EOFError on Ctrl-D."""
    if sys.platform == "win32":
        print(prompt, end="", flush=True)
        while (key := typer.getchar().lower()) not in keys:
            pass
        return key
    import termios  # noqa: PLC0415
    import tty  # noqa: PLC0415

    descriptor = sys.stdin.fileno()
    attributes = termios.tcgetattr(descriptor)
    try:
        # TCSAFLUSH discards earlier input, which must not decide an item that the user has not seen.
        tty.setcbreak(descriptor, termios.TCSAFLUSH)
        print(prompt, end="", flush=True)
        while (text := os.read(descriptor, _READ_SIZE).decode(errors="replace")) not in ("", _END_OF_TRANSMISSION):
            if (key := text.strip().lower()) in keys:
                return key
        raise EOFError
    finally:
        termios.tcsetattr(descriptor, termios.TCSADRAIN, attributes)


def read_line(prompt: str, initial_text: str = "") -> str:
    """Return a line without surrounding whitespace. With GNU readline, the line starts as `initial_text`."""
    with suppress(ImportError):
        import readline  # noqa: PLC0415

        readline.set_startup_hook(lambda: readline.insert_text(initial_text))
    return input(prompt).strip()
