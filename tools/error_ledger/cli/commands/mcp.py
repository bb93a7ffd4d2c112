from importlib.util import find_spec

from error_ledger.cli.options import LedgerPath
from error_ledger.exceptions import InvalidInput
from error_ledger.utils.extras import format_install_command


def serve_mcp(ledger_path: LedgerPath = None) -> None:
    """Serve query, record, resolve and retro to an MCP client, over standard input and output.

    `error-ledger install CLIENT` registers it.

    \b
    Example:
      claude mcp add error-ledger -- error-ledger mcp
    """
    if find_spec("mcp") is None:
        raise InvalidInput(f"The MCP server needs the mcp extra: {format_install_command('mcp')}")
    from error_ledger.agents.mcp.server import run_server  # noqa: PLC0415

    run_server(ledger_path)
