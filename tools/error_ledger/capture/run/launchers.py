"""Resolution of npm's `.cmd` launchers. Windows starts only `.exe` files by a bare name."""

import errno
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

# npm, pnpm and Yarn end a launcher with the target's path, relative to the launcher, and all the arguments.
_TARGET_PATTERN = r'"(?:%dp0%|%~dp0)\\?([^"%]+)"\s+%\*'
_CMD_METACHARACTERS = frozenset('"%&<>^|!\r\n')


def resolve_launcher(command: Sequence[str], environ: Mapping[str, str]) -> Sequence[str]:
    """Return `command` with its program resolved on Windows, and unchanged elsewhere."""
    if os.name != "nt" or not (path := shutil.which(command[0], path=environ.get("PATH"))):
        return command
    return expand_launcher(Path(path), command[1:], environ)


def expand_launcher(path: Path, arguments: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """Return the command that the launcher at `path` runs. That avoids cmd.exe, which would interpret a prompt."""
    if path.suffix.lower() not in (".cmd", ".bat"):
        return [str(path), *arguments]
    script = path.read_text(encoding="utf-8", errors="replace")
    if match := re.search(_TARGET_PATTERN, script):
        target = path.parent.joinpath(*match[1].split("\\"))
        if target.suffix.lower() == ".exe":
            return [str(target), *arguments]
        if "node.exe" in script:
            node = path.with_name("node.exe")
            program = str(node) if node.is_file() else shutil.which("node", path=environ.get("PATH")) or "node"
            return [
                program,
                *re.findall(r"(?<= )--\S+", script[: match.start()].rpartition("\n")[2]),
                str(target),
                *arguments,
            ]
    if any(_CMD_METACHARACTERS.intersection(argument) for argument in arguments):
        raise OSError(errno.EINVAL, "cmd.exe would interpret an argument of this batch file. Run its target directly")
    return [str(path), *arguments]
