"""The detectors of silent failures, and the texts that agent sessions and tracked calls share.

The texts feed fingerprints, so they do not change.
"""

from typing import NamedTuple

from error_ledger.schema import Action, Category

EMPTY_OUTPUT_TEXT = "The run reported success and its answer was empty"
TRUNCATED_OUTPUT_TEXT = "The answer was cut at the output token limit"


class DetectorSpec(NamedTuple):
    category: Category
    action: Action
    advisory: bool = False  # an advisory finding is recorded, but does not fail the run


DETECTORS = {
    "empty_output": DetectorSpec("provider_output", "retry"),
    "zero_turns": DetectorSpec("provider_output", "escalate"),
    "wrong_model": DetectorSpec("provider_output", "switch_model"),
    "output_truncated": DetectorSpec("provider_output", "fix_request"),
    "stall": DetectorSpec("provider_unavailable", "retry"),
    "missed_completion": DetectorSpec("orchestration", "escalate"),
    "masked_error": DetectorSpec("orchestration", "escalate"),
    "tool_loop": DetectorSpec("orchestration", "restart_session"),
    "write_conflict": DetectorSpec("orchestration", "escalate", advisory=True),
    "dangling_tool_call": DetectorSpec("orchestration", "escalate", advisory=True),
    "context_truncated": DetectorSpec("context_limit", "reduce_input", advisory=True),
    "runaway_cost": DetectorSpec("orchestration", "escalate", advisory=True),
    "cache_never_hit": DetectorSpec("orchestration", "fix_request", advisory=True),
}


def describe_wrong_model(requested_model: str, answering_model: str) -> str:
    return f"Another model answered: asked for {requested_model}, answered by {answering_model}"
