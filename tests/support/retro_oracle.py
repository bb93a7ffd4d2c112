"""A reference implementation of a retro's metrics, without the index. It shares only `fold_lines` with the product."""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from statistics import median

from error_ledger.core.fold import fold_lines

MICROSECOND = timedelta(microseconds=1)


def parse_time(value):
    if isinstance(value, int):
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value)
    return datetime.fromisoformat(value).astimezone(UTC)


def read_errors(path):
    lines_by_id = defaultdict(list)
    for raw_line in path.read_bytes().splitlines():
        line = json.loads(raw_line)
        lines_by_id[line["error_id"]].append({"resolution_status": "unresolved"} | line if "kind" not in line else line)
    errors = []
    for lines in lines_by_id.values():
        for state in fold_lines(lines):
            if not state.retracted:
                entry, timestamp = state.entry, parse_time(state.entry["ts"])
                errors.append(
                    entry
                    | {
                        "timestamp": timestamp,
                        "day": f"{timestamp:%F}",
                        "week": f"{timestamp - timedelta(days=timestamp.weekday()):%F}",
                    }
                    | {"status": entry["resolution_status"], "problem": entry.get("recurrence") or entry["what"]}
                    | {
                        "worked": [
                            (parse_time(attempt.timestamp), attempt.status)
                            for attempt in state.fix_attempts
                            if attempt.worked
                        ]
                    }
                )
    return errors


def filter_errors(errors, since=None, until=None, keyword=None, **field_values):
    return [
        error
        for error in errors
        if all(error.get(name) == value for name, value in field_values.items())
        and (since is None or error["timestamp"] >= since)
        and (until is None or error["timestamp"] <= until)
        and (keyword is None or keyword in error["what"])
    ]


def split_periods(errors, filters):
    """Return the start of the current period, its errors, and the errors of the previous period."""
    matching_errors = filter_errors(errors, **filters)
    if "run_id" in filters:
        return min(error["timestamp"] for error in matching_errors), None, None
    end = filters.get("until") or max(error["timestamp"] for error in errors)
    start = filters.get("since") or end + MICROSECOND - timedelta(days=7)
    previous_period = {"since": start - (end + MICROSECOND - start), "until": start - MICROSECOND}
    return start, filter_errors(matching_errors, since=start), filter_errors(errors, **filters | previous_period)


def compute_groups(errors, by, filters):
    def get_key(error):
        return (error["problem"],) if by == ["recurrence"] else tuple(error.get(name) for name in by)

    matching_errors = filter_errors(errors, **filters)
    _, current, previous = split_periods(errors, filters)
    groups = {}
    for name in set(map(get_key, matching_errors)):
        group_errors = [error for error in matching_errors if get_key(error) == name]
        fix_durations = [
            (error["worked"][0][0] - error["timestamp"]).total_seconds() for error in group_errors if error["worked"]
        ]
        fix_durations = [seconds for seconds in fix_durations if seconds > 0]
        groups[name] = {
            "count": len(group_errors),
            "share": len(group_errors) / len(matching_errors),
            "silent": sum(error["signal_source"] == "silent" for error in group_errors),
            "unresolved": sum(error["status"] == "unresolved" for error in group_errors),
            "median_seconds_to_fix": median(fix_durations) if fix_durations else None,
        }
        if not {"day", "week"} & set(by):
            is_comparable = current is not None and "run_id" not in by
            groups[name] |= {
                "current": sum(get_key(error) == name for error in current) if is_comparable else None,
                "previous": sum(get_key(error) == name for error in previous) if is_comparable else None,
            }
    return groups


def compute_rankings(errors, filters):
    """Return, for each ranking, the error count of each problem in it."""
    matching_errors = filter_errors(errors, **filters)
    start, *_ = split_periods(errors, filters)
    rankings = {name: {} for name in ("top", "new", "came_back", "workaround_returns", "no_fix")}
    for problem, count in Counter(error["problem"] for error in matching_errors).items():
        problem_errors = [error for error in errors if error["problem"] == problem]
        last_seen = max(error["timestamp"] for error in matching_errors if error["problem"] == problem)
        fixes = sorted(fix for error in problem_errors for fix in error["worked"])
        previous_statuses = [status for timestamp, status in fixes if timestamp < last_seen][-1:]
        membership = {
            "top": True,
            "new": min(error["timestamp"] for error in problem_errors) >= start,
            "came_back": previous_statuses == ["resolved"],
            "workaround_returns": previous_statuses == ["workaround"],
            "no_fix": not fixes,
        }
        for name in filter(membership.get, membership):
            rankings[name][problem] = count
    return rankings
