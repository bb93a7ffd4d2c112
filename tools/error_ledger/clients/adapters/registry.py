"""The adapters for live output and for transcripts, in the order in which format detection tries them."""

from error_ledger.clients.adapters.base import Adapter
from error_ledger.clients.adapters.claude import ClaudeOutputAdapter, ClaudeTranscriptAdapter
from error_ledger.clients.adapters.codex import CodexOutputAdapter, CodexTranscriptAdapter
from error_ledger.clients.adapters.gemini import GeminiOutputAdapter, GeminiTranscriptAdapter
from error_ledger.clients.adapters.kimi import KimiOutputAdapter, KimiTranscriptAdapter
from error_ledger.clients.adapters.opencode import OpenCodeOutputAdapter, OpenCodeSessionAdapter

OUTPUT_ADAPTERS: tuple[type[Adapter], ...] = (
    ClaudeOutputAdapter,
    CodexOutputAdapter,
    OpenCodeOutputAdapter,
    GeminiOutputAdapter,
    KimiOutputAdapter,
)
TRANSCRIPT_ADAPTERS: tuple[type[Adapter], ...] = (
    GeminiTranscriptAdapter,
    ClaudeTranscriptAdapter,
    CodexTranscriptAdapter,
    KimiTranscriptAdapter,
    OpenCodeSessionAdapter,
)
