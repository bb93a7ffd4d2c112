"""Escape CSV cells against formula injection."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def _should_escape(text: str) -> bool:
    stripped = text.lstrip("'")
    return stripped[:1].isspace() or stripped.startswith(_FORMULA_PREFIXES)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`. Text that looks escaped gets another."""
    return f"'{text}" if not text[:1].isalnum() and _should_escape(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _should_escape(cell) else cell
