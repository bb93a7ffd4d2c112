import shlex
import sys
import tomllib

import pytest

from error_ledger.utils.extras import EXTRA_REQUIREMENTS, format_install_command


@pytest.mark.parametrize("extra", EXTRA_REQUIREMENTS)
def test_install_command_names_declared_requirement_and_interpreter(pytestconfig, extra):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    arguments = shlex.split(format_install_command(extra))
    assert arguments[-1:] == project["optional-dependencies"][extra]
    assert sys.executable in arguments
