"""Removal of the wrappers that clients put around a tool's output."""


def unwrap_tool_output(output: str) -> tuple[str, int | None]:
    """Return `output` without the client's wrapper, and the exit status if the wrapper contains one."""
    output = strip_reminders(output)
    if output.startswith(("Exit code ", "Error: Exit code ")):
        first_line, _, remainder = output.partition("\n")
        return remainder, _parse_exit_status(first_line)
    if output.startswith("MCP tool '") and "} with response: [" in output:
        return _extract_mcp_response(output), None
    if output.startswith("<tool_use_error>"):
        return output.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>"), None
    if output.startswith("<untrusted_context>\n"):
        output = output.removeprefix("<untrusted_context>\n").partition("\n</untrusted_context>")[0]
    if output.startswith("Output: ") and ("\nProcess Group PGID: " in output or "\nExit Code: " in output):
        lines, status = output.removeprefix("Output: ").split("\n"), 0
        while len(lines) > 1 and lines[-1].startswith(("Process Group PGID: ", "Background PIDs: ", "Exit Code: ")):
            line = lines.pop()
            status = _parse_exit_status(line) or 0 if line.startswith("Exit") else status
        return "\n".join(lines).removeprefix("(empty)"), status
    prefix, marker, remainder = output[-200:].rpartition("Command failed with exit code: ")
    if marker and "\n" not in remainder.strip():
        return output[:-200] + prefix, _parse_exit_status(remainder.strip().rstrip("."))
    return output.partition("\n\nThis tool's input schema was not in your prompt")[0], None


def _extract_mcp_response(report: str) -> str:
    """Return the MCP server's response text, without the call's arguments, which Gemini CLI prepends."""
    import orjson  # noqa: PLC0415 (rarely needed on the hook's path)

    try:
        response = orjson.loads("[" + report.rpartition("} with response: [")[2])[0]["functionResponse"]["response"]
        return "\n".join([block["text"] for block in response.get("error", response)["content"] if "text" in block])
    except ValueError, LookupError, TypeError, AttributeError:
        return report.partition(" for function call: ")[0]


def strip_reminders(output: str) -> str:
    """Remove the model-directed notes that clients and hooks append to `output`."""
    if output.endswith((">", ">\n")):
        for tag in ("system-reminder", "hook_context"):
            if output.rstrip().endswith(f"</{tag}>"):
                output = output.partition(f"\n<{tag}>")[0].removesuffix("\n")
    return output


def _parse_exit_status(line: str) -> int | None:
    number = line.rpartition(" ")[2].strip()
    return int(number) if len(number) < 12 and number.isascii() and number.removeprefix("-").isdigit() else None
