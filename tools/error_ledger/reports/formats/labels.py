"""Format a retro's metrics as text that all formats share."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from error_ledger.reports.models import Group, ProblemRow, Retro, RunCounts
from error_ledger.schema import CATEGORIES
from error_ledger.utils.text import format_single_line
from error_ledger.utils.timestamps import format_minute, format_timestamp, parse_timestamp

MISSING_LABEL = "(none)"
_SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
# A failure rate over fewer runs than this is too noisy for the summary.
_MIN_RUNS_FOR_SUMMARY_RATE = 10


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(share: float | None, digits: int = 0) -> str:
    """Format `share` as a percentage. A value strictly between 0 and 1 is never rounded to 0% or 100%."""
    if share is None:
        return ""
    unit = 10.0**-digits
    if 0 < share * 100 < unit:
        return f"<{unit:g}%"
    return f">{100 - unit:g}%" if 100 - unit < share * 100 < 100 else f"{share:.{digits}%}"


def format_fix_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size, min_unit_count in (("d", 86400, 2), ("h", 3600, 1), ("m", 60, 1)):
        if seconds >= min_unit_count * size:
            return f"{round(seconds / size, 1 if unit != 'm' and seconds < 10 * size else 0):g}{unit}"
    return f"{seconds:.0f}s" if seconds >= 1 else "<1s"


def format_change(group: Group) -> str:
    return "" if group.change is None else f"{group.change:+,}" if group.change else "0"


def format_rate(counts: RunCounts | None) -> str:
    return format_percent(counts.rate, 1) if counts else ""


def format_problem_name(problem: ProblemRow) -> str:
    """Return the recurrence name, or else the problem's id. `show` and `resolve` accept both."""
    return format_single_line(problem.recurrence or problem.problem_id, 60)


def format_fix_label(problem: ProblemRow) -> str:
    return "learned fix" if problem.fix_origin == "learned" else "fix"


def format_fix_effect(problem: ProblemRow) -> str:
    """Describe the problem's error rate before and after its first fix. Return "" if there is nothing to compare."""
    effect = problem.fix_effect
    if not effect or effect.rate_after is None or (effect.rate_before is None and not effect.count_after):
        return ""
    before = (
        format_count(effect.count_before, "error")
        if effect.rate_before is None
        else _format_weekly_rate(effect.rate_before)
    )
    return f"{before} before the fix of {effect.fixed_since[:10]}, {_format_weekly_rate(effect.rate_after)} since"


def _format_weekly_rate(daily_rate: float) -> str:
    rate = 7 * daily_rate
    return f"{rate:,.0f} a week" if rate >= 10 else f"{rate:.2g} a week"


def format_group_label(group: Group, width: int = 60) -> str:
    if group.problem:
        return format_single_line(group.problem.recurrence or group.problem.title, width)
    return " / ".join(MISSING_LABEL if value is None else format_single_line(value, width) for value in group.key)


def has_comparison(retro: Retro) -> bool:
    """Return whether there is a previous period, and it has errors."""
    return bool(retro.comparison and retro.overall.previous)


def has_known_problems(retro: Retro) -> bool:
    """Return False in a ledger's first days, when every problem is new and the flag would say nothing."""
    return has_comparison(retro) or retro.new.total < retro.top.total


def get_problem_flags(retro: Retro, problem: ProblemRow) -> list[str]:
    flags = {
        "new": problem.new and has_known_problems(retro),
        "came back": problem.came_back_after == "resolved",
        "workaround": problem.fix_status == "workaround" and problem.fix_origin != "learned",
        "no fix": problem.state == "open",
        "muted": problem.state == "muted",
        "vague": problem.generic,
        "standing instruction": problem.standing_instruction and retro.is_catalogue,
    }
    return [flag for flag, is_set in flags.items() if is_set]


def format_sparkline(counts: list[int], width: int) -> str:
    """Draw `counts` in at most `width` characters by averaging adjacent buckets. A dot means zero errors."""
    size = -(-len(counts) // width) or 1
    segments = [counts[max(end - size, 0) : end] for end in range(len(counts), 0, -size)][::-1]
    means = [sum(segment) / len(segment) for segment in segments]
    return "".join(
        _SPARKLINE_CHARACTERS[round(mean / max(means) * (len(_SPARKLINE_CHARACTERS) - 1))] if mean else "·"
        for mean in means
    )


def format_title(retro: Retro) -> str:
    return f"Retro by {format_single_line(' and '.join(retro.by))}"


def format_scope(retro: Retro) -> str:
    """Describe the retro's time range and filters."""
    filters = [
        f"{name} {format_minute(value) if name in ('since', 'until') else format_single_line(value, 60)}"
        for name, value in retro.filters.items()
    ]
    first, last = retro.first_seen, retro.last_seen
    time_range = (
        [" to ".join(dict.fromkeys((format_minute(first), format_minute(last)))) + " UTC"] if first and last else []
    )
    return "; ".join([*time_range, *([f"filters: {', '.join(filters)}"] if filters else [])])


def format_headline(retro: Retro) -> str:
    """State how many problems need a fix, and their share of the errors."""
    if not retro.total:
        return "No errors."
    problem_count, error_count = retro.states["open"]
    muted_count = retro.states["muted"].problem_count
    errors = format_count(retro.total, "error")
    if problem_count:
        headline = (
            f"{problem_count:,} of {format_count(retro.top.total, 'problem')} {'has' if problem_count == 1 else 'have'}"
            f" no fix: {format_percent(error_count / retro.total)} of {errors}."
        )
    else:
        headline = f"No problem needs a fix: {errors} in {format_count(retro.top.total, 'problem')}."
    return headline + (f" {format_count(muted_count, 'problem')} muted." if muted_count else "")


def format_totals(retro: Retro) -> str:
    """State the overall metrics other than the headline's. Return "" if there is none."""
    overall = retro.overall
    parts = [
        f"{counts.failed:,} of {format_count(counts.total, unit)} failed ({format_rate(counts)})"
        for unit, counts in overall.receipts.items()
    ]
    if overall.silent:
        parts.append(f"{format_percent(overall.silent_share)} of errors were silent")
    if overall.median_seconds_to_fix is not None:
        parts.append(f"Median time to a fix: {format_fix_time(overall.median_seconds_to_fix)}")
    return " ".join(f"{part}." for part in parts)


def format_comparison(retro: Retro) -> str:
    """Describe the change in the error count between the two periods."""
    current, previous = retro.overall.current, retro.overall.previous
    if retro.comparison is None or current is None or not previous:
        return ""
    current_label = format_single_line(retro.comparison.current, 80)
    previous_label = format_single_line(retro.comparison.previous, 80)
    relative_change = f", {(current - previous) / previous:+.0%}" if current != previous else ""
    return f"Change: {current:,} ({current_label}) against {previous:,} ({previous_label}){relative_change}."


class SummaryItem(NamedTuple):
    question: str
    answer: str


def build_summary(retro: Retro, *, include_change: bool = True) -> list[SummaryItem]:
    """Return the summary questions with their answers, omitting those that the data cannot answer."""
    if not retro.total:
        return []
    answers = {
        "Who failed us?": _summarize_providers(retro),
        "What else failed?": _summarize_other_failures(retro),
        "Is it getting worse?": _summarize_change(retro) if include_change else "",
        "What do we fix first?": _summarize_priority(retro),
        "Does the ledger pay?": _summarize_repeats(retro),
    }
    return [SummaryItem(question, answer) for question, answer in answers.items() if answer]


def _summarize_providers(retro: Retro) -> str:
    """Name the providers with the most provider failures. A tool's failure is not its provider's."""
    counts = {
        provider: sum(row.get(name, 0) for name, info in CATEGORIES.items() if info.group == "provider")
        for provider, row in retro.provider_categories.items()
    }
    if not (total := sum(counts.values())):
        return "No provider failure was recorded."
    no_provider_count = counts.pop("", 0)
    max_count = max(counts.values(), default=0)
    top_providers = [format_single_line(provider, 40) for provider, count in counts.items() if count == max_count]
    provider_names = (
        f"{', '.join(top_providers[:3])}{' and others' * (len(top_providers) > 3)}{' each' * (len(top_providers) > 1)}"
    )
    sentences = [f"{provider_names} had the most provider failures: {max_count:,} of {total:,}."] if max_count else []
    if no_provider_count > max_count:
        sentences.append(f"The provider is unknown for {format_count(no_provider_count, 'provider failure')}.")
    rated_groups = [
        (group.runs.rate, group)
        for group in retro.groups
        if group.runs and group.runs.total >= _MIN_RUNS_FOR_SUMMARY_RATE
    ]
    if retro.by == ("provider",) and len(rated_groups) > 1 and len(retro.groups) == retro.group_count:
        group = max(rated_groups, key=lambda pair: pair[0])[1]
        # A run also fails for reasons that are not its provider's.
        sentences.append(
            f"The {retro.receipt_unit}s on {format_group_label(group, 40)} failed most often,"
            f" for any reason: {format_rate(group.runs)}."
        )
    return " ".join(sentences)


def _summarize_other_failures(retro: Retro) -> str:
    counts: Counter[str] = Counter()
    for name, info in CATEGORIES.items():
        if info.group != "provider" and name in retro.matrix:
            counts[info.group] += sum(retro.matrix[name].values())
    parts = [format_count(count, f"{group} failure") for group, count in counts.most_common()]
    return f"{', '.join(parts)}: {format_percent(counts.total() / retro.total)} of all errors." if parts else ""


def _summarize_repeats(retro: Retro) -> str:
    total, with_fix = retro.repeats
    if not total:
        return ""
    return f"{format_percent(with_fix / total)} of repeats had a fix when they happened: {with_fix:,} of {total:,}."


def _summarize_change(retro: Retro) -> str:
    current, previous = retro.overall.current, retro.overall.previous
    if not retro.comparison or current is None or not previous:
        return ""
    direction = f"{'Up' if current > previous else 'Down'} {format_percent(abs(current - previous) / previous)} on"
    change_text = (
        f"{'Level with' if current == previous else direction} {format_single_line(retro.comparison.against, 60)}"
    )
    answer = f"{change_text}: {format_count(current, 'error')} against {previous:,}."
    if retro.comparison.partial:
        return f"{answer} The ledger covers the earlier period only in part."
    largest_increase = max(retro.groups, key=lambda group: group.change or 0, default=None)
    if (
        largest_increase
        and (largest_increase.change or 0) > 0
        and largest_increase.trend
        and 1 < len(retro.groups) == retro.group_count
    ):
        answer += f" {format_group_label(largest_increase, 40)} rose the most, by {largest_increase.change:,}."
    return answer


def _summarize_priority(retro: Retro) -> str:
    candidates = [(problem, "has no fix") for problem in retro.open.problems]
    candidates += [
        (problem, "came back after being resolved") for problem in retro.came_back.problems if problem.state != "muted"
    ]
    if not candidates or not retro.last_seen:
        return ""
    # Prefer specific problems over generic ones such as "Exit code 1", then recent ones, then frequent ones.
    recent_cutoff = format_timestamp(parse_timestamp(retro.last_seen) - timedelta(days=7))
    problem, reason = max(
        candidates, key=lambda pair: (not pair[0].generic, pair[0].last_seen >= recent_cutoff, pair[0].count)
    )
    problem_label = format_problem_name(problem)
    if not problem.recurrence:
        problem_label += f" (“{format_single_line(problem.title, 70)}”)"
    return f"{problem_label} {reason}, and accounts for {format_count(problem.count, 'error')}."
