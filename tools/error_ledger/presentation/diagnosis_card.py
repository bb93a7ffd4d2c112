"""Convert a diagnosis to a card."""

from error_ledger.diagnosis.engine import Diagnosis
from error_ledger.presentation.cards import Card, CardRow
from error_ledger.utils.timestamps import format_utc_time

_NON_FAILURE_TITLES = {"cancelled": "Cancelled, not a failure", "code_bug": "A code bug, not a run-time failure"}


def build_diagnosis_card(diagnosis: Diagnosis) -> Card:
    rows = (
        CardRow("category", diagnosis.category or ""),
        CardRow("confidence", diagnosis.confidence or ""),
        CardRow("signal", diagnosis.signal_source),
        CardRow("action", diagnosis.action or "", "success"),
        CardRow("stage", diagnosis.stage or ""),
        CardRow("provider", diagnosis.provider or ""),
        CardRow("retry at", format_utc_time(diagnosis.retry_at) if diagnosis.retry_at else ""),
        CardRow("advice", diagnosis.advice or ""),
        CardRow("confirm", diagnosis.confirm or ""),
        CardRow("rule", diagnosis.rule or "", "dim"),
        CardRow("reason", diagnosis.reason, "dim"),
        CardRow("fingerprint", diagnosis.fingerprint, "dim"),
    )
    title = _NON_FAILURE_TITLES.get(diagnosis.cause or "") or diagnosis.cause or "Not recognised"
    title += f" ({diagnosis.subject})" if diagnosis.subject else ""
    is_guess = diagnosis.confidence == "low"
    is_specific = diagnosis.category and not diagnosis.broad and not is_guess
    return Card(
        f"Guess: {title}" if is_guess else title, [row for row in rows if row.text], "" if is_specific else "warning"
    )
