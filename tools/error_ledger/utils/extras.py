"""Install commands for optional dependencies."""

import os
import shlex
import sys
from importlib.util import find_spec

# Equal to the extras in pyproject.toml. This package is on no index, so a command must name the dependency itself.
EXTRA_REQUIREMENTS = {"mcp": "mcp>=2.4.1,<3", "postgres": "psycopg[binary]>=3.3.11"}


def format_install_command(extra: str) -> str:
    """Return a shell command that installs the dependency of `extra` into the running interpreter's environment."""
    python = f'"{sys.executable}"' if os.name == "nt" else shlex.quote(sys.executable)
    # An environment that uv created has no pip.
    installer = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return f'{installer} "{EXTRA_REQUIREMENTS[extra]}"'
