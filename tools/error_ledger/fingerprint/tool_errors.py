"""The fingerprints of a captured tool error, and of a pasted output that may repeat one."""

from error_ledger.fingerprint.digest import Fingerprint, compute_fingerprint
from error_ledger.fingerprint.echoed_arguments import build_masked_variants, mask_echoed_arguments
from error_ledger.fingerprint.error_lines import extract_error_lines


def compute_tool_error_fingerprint(what: str, command: str, *, is_usage_error: bool) -> Fingerprint:
    """Return the fingerprint of `what` without the arguments of `command` that it only echoes."""
    return compute_fingerprint(mask_echoed_arguments(what, command, is_usage_error=is_usage_error))


def compute_output_fingerprint_ids(output: str) -> list[str]:
    """Return the specific fingerprints that an entry captured from `output` can have, whatever its command was."""
    output = output.strip().removeprefix("<tool_use_error>").removesuffix("</tool_use_error>").removeprefix("Output: ")
    fingerprints = map(compute_fingerprint, build_masked_variants(extract_error_lines(output).text))
    return list(dict.fromkeys(fingerprint.id for fingerprint in fingerprints if not fingerprint.generic))
