"""Recognition of the transcripts of clients that have no adapter, so that `scan` can name them."""

from error_ledger.core.entries import JsonObject


def detect_unsupported_client(row: JsonObject) -> str:
    """Return the name of the unsupported client that wrote `row`, or ""."""
    kind, message = row.get("type"), row.get("message")
    message = message if isinstance(message, dict) else {}
    # Qwen Code's rows have the same envelope as Claude Code's.
    if "sessionId" in row and "uuid" in row and ("parts" in message or "systemPayload" in row):
        return "Qwen Code"
    if kind in ("session.start", "user.message", "assistant.message", "tool.execution_start") and "data" in row:
        return "Copilot CLI"
    if kind == "session_start" and "id" in row and ("title" in row or "owner" in row):
        return "Factory Droid"
    if kind == "session" and "id" in row and "cwd" in row:
        return "Pi"
    if kind is None and row.get("role") in ("user", "assistant") and "content" in message:
        return "Cursor"
    return ""
