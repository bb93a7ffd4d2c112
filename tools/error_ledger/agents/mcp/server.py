"""The MCP server, over standard input and output."""

import json
import sys
from io import TextIOWrapper
from pathlib import Path

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from error_ledger import __version__
from error_ledger.agents.hooks.context import get_cached_project
from error_ledger.agents.mcp.schemas import INSTRUCTIONS, TOOLS, validate_arguments
from error_ledger.agents.mcp.tools import HANDLERS
from error_ledger.core.audience import Audience
from error_ledger.core.entries import JsonObject
from error_ledger.diagnosis.escaping import escape_untrusted_text
from error_ledger.diagnosis.redaction import redact
from error_ledger.diagnosis.redaction.environment import get_environment_secrets, redact_values
from error_ledger.exceptions import LedgerError
from error_ledger.ledger import Ledger
from error_ledger.utils.text import replace_surrogates


class _SurrogateReplacingReader(TextIOWrapper):
    """Replaces lone surrogates in requests. The SDK rejects them, and a truncated error message can contain one."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = super().readline(size)
        if "\\ud" not in line.lower():
            return line
        try:
            return replace_surrogates(json.dumps(json.loads(line), ensure_ascii=False)) + "\n"
        except ValueError, RecursionError:
            return line


def run_server(ledger_path: str | None = None) -> None:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool.model_validate({"name": name} | TOOLS[name]) for name in TOOLS])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        return await anyio.to_thread.run_sync(_run_tool, ledger_path, params.name, params.arguments or {})

    async def serve_requests() -> None:
        server = Server(
            "error-ledger",
            version=__version__,
            instructions=INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        stdin = anyio.wrap_file(_SurrogateReplacingReader(sys.stdin.buffer, encoding="utf-8", errors="replace"))
        async with stdio_server(stdin=stdin) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(serve_requests)


def _run_tool(ledger_path: str | None, tool_name: str, raw_arguments: JsonObject) -> types.CallToolResult:
    try:
        arguments = validate_arguments(tool_name, raw_arguments)
        # Open the ledger for each call, so that a later `init` or a config change takes effect immediately.
        audience = Audience.for_model(get_cached_project(str(Path.cwd())))
        ledger = Ledger(ledger_path, trusted_only=True).for_audience(audience)
        text, is_error = HANDLERS[tool_name](ledger, **arguments), False
    except LedgerError as error:
        # Tool arguments have the same names as the library's parameters. The message may quote their values.
        message = _redact_text("".join(error.redact_parts(_redact_text)))
        text, is_error = escape_untrusted_text(message), True
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)


def _redact_text(text: str) -> str:
    return redact(redact_values(text, get_environment_secrets()))
