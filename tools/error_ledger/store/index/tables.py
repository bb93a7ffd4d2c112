"""The index's tables and row keys. Increment INDEX_VERSION with any change to the tables or their contents."""

from xxhash import xxh3_64_intdigest

from error_ledger.core.fold import ORIGIN_HINT, ORIGIN_RECOVERY
from error_ledger.schema import LINKED_SOURCES

INDEX_VERSION = 30

# Optional fields that have their own column, for filters and retros.
DETAIL_COLUMNS = (
    *("model", "client", "chain_step", "stage", "domain"),
    *("run_id", "task_id", "receipt_id", "detector", "classified_by"),
    *("action", "stop_reason", "source"),
    *("tool", "session", "project", "linked_by"),
)

LINKABLE_SQL = f"recurrence IS NULL AND source IN {LINKED_SOURCES!r}"

TABLES = (
    "CREATE TABLE checkpoint (state BLOB)",
    # One row for each current error. `id` is the offset of its first line; times are microseconds since the epoch.
    f"""CREATE TABLE errors (
        id INTEGER PRIMARY KEY, length INT, error_id TEXT, ts INT, facet INT, problem INT, fingerprint TEXT,
        recurrence TEXT, fixed_at INT, retry_at INT, undated INT DEFAULT 0, earlier_receipts TEXT,
        provisional INT DEFAULT 0, decided_at INT, muted_until INT, unrelated TEXT,
        {" TEXT, ".join(DETAIL_COLUMNS)} TEXT)""",
    # The folded state of an error with several lines or a redacted secret. Other errors are read from the ledger.
    "CREATE TABLE states (id INTEGER PRIMARY KEY, entry BLOB)",
    # The lines of each error_id that has more than a single error line. An alias line has the error_id ''.
    "CREATE TABLE lines (offset INTEGER PRIMARY KEY, length INT, error_id TEXT)",
    # Lines whose JSON escapes would hide a keyword from a scan of the file.
    "CREATE TABLE escaped_lines (offset INTEGER PRIMARY KEY, length INT, text TEXT)",
    # Each combination of the four most common filters. `provider` is '' if there is none.
    # A negative id is the facet of a hidden provisional error.
    # `fallback_client` is the client of an error that has no provider, and otherwise ''.
    """CREATE TABLE facets (
        id INTEGER PRIMARY KEY, provider TEXT, category TEXT, signal_source TEXT, status TEXT, fallback_client TEXT)""",
    # A row remains after its last error is removed. `normalized_name` and `reversed_name` find similar names.
    "CREATE TABLE problems (id INTEGER PRIMARY KEY, name TEXT, normalized_name TEXT, reversed_name TEXT)",
    "CREATE TABLE aliases (old TEXT PRIMARY KEY, new TEXT) WITHOUT ROWID",
    # `ts` is an attempt's sort time, and `reported_at` is the displayed time. A hint is an attempt too, and only it
    # has `session` and `project`, which are row keys of its error's values.
    """CREATE TABLE fix_attempts (
        id INT, ordinal INT, problem INT, fix TEXT, fix_text INT, ts INT, worked INT, origin INT, status TEXT,
        reported_at INT, requires_review INT DEFAULT 0, session INT, project INT,
        PRIMARY KEY (id, ordinal)) WITHOUT ROWID""",
    # For retros. `previous_fix_status` is the status of the last fix that worked before the problem's latest error.
    """CREATE TABLE problem_spans (
        problem INTEGER PRIMARY KEY, count INT, first_at INT, last_at INT, has_fix INT, previous_fix_status TEXT,
        muted_until INT)""",
    "CREATE TABLE fix_texts (id INTEGER PRIMARY KEY, text TEXT)",
)

# The first build creates indexes after its load, which is several times faster than updating them row by row.
ID_INDEXES = ("CREATE INDEX errors_by_id ON errors (error_id)", "CREATE INDEX lines_by_id ON lines (error_id)")
# Assigning errors to problems, ranking fixes and the full-text indexer read these.
GROUPING_INDEXES = (
    "CREATE INDEX unrelated_errors ON errors (error_id) WHERE unrelated IS NOT NULL",
    "CREATE INDEX errors_by_fingerprint ON errors (fingerprint, problem)",
    "CREATE INDEX fix_attempts_by_fix ON fix_attempts (problem, fix, ts, worked, origin, requires_review)",
    f"""CREATE INDEX written_attempts ON fix_attempts (problem, fix, worked, origin, ts)
        WHERE origin >= {ORIGIN_RECOVERY}""",
    f"""CREATE INDEX unconfirmed_attempts ON fix_attempts (problem, fix, requires_review DESC, origin, ts)
        WHERE origin < {ORIGIN_RECOVERY}""",
    "CREATE INDEX hints_by_session ON fix_attempts (problem, fix, session) WHERE session IS NOT NULL",
)
LOOKUP_INDEXES = (
    "CREATE INDEX errors_by_run_id ON errors (run_id) WHERE run_id IS NOT NULL",
    "CREATE INDEX errors_by_receipt_id ON errors (receipt_id) WHERE receipt_id IS NOT NULL",
    "CREATE INDEX errors_by_domain ON errors (domain, ts) WHERE domain IS NOT NULL",
    "CREATE INDEX errors_by_task_id ON errors (task_id) WHERE task_id IS NOT NULL",
    "CREATE INDEX errors_by_project ON errors (project, ts, facet) WHERE project IS NOT NULL",
    "CREATE INDEX errors_by_chain_step ON errors (chain_step, ts, facet) WHERE chain_step IS NOT NULL",
    "CREATE INDEX errors_by_model ON errors (model COLLATE NOCASE, ts, facet) WHERE model IS NOT NULL",
    "CREATE INDEX errors_by_client ON errors (client COLLATE NOCASE, ts, facet) WHERE client IS NOT NULL",
    "CREATE INDEX provisional_errors ON errors (problem, facet) WHERE provisional",
    "CREATE INDEX mute_decisions ON errors (problem, decided_at, muted_until) WHERE decided_at IS NOT NULL",
    "CREATE INDEX fixed_later ON errors (facet, ts, fixed_at) WHERE fixed_at > ts",
    "CREATE INDEX errors_by_time_to_fix ON errors (fixed_at - ts, facet) WHERE fixed_at > ts",
    "CREATE INDEX fallbacks ON errors (fingerprint, facet, ts) WHERE classified_by = 'fallback'",
    "CREATE INDEX errors_by_retry_at ON errors (retry_at) WHERE retry_at IS NOT NULL",
    "CREATE INDEX errors_by_facet ON errors (facet, ts)",
    # `id` orders errors with equal times.
    "CREATE INDEX errors_by_problem ON errors (problem, ts, id, facet)",
    "CREATE INDEX errors_by_problem_and_project ON errors (problem, project, ts) WHERE project IS NOT NULL",
    "CREATE INDEX errors_by_session ON errors (problem, session) WHERE session IS NOT NULL",
    f"CREATE INDEX linkable_errors ON errors (fingerprint, problem) WHERE {LINKABLE_SQL}",
    "CREATE INDEX problems_by_normalized_name ON problems (normalized_name) WHERE normalized_name IS NOT NULL",
    "CREATE INDEX problems_by_reversed_name ON problems (reversed_name) WHERE reversed_name IS NOT NULL",
    f"""CREATE INDEX hints_by_project ON fix_attempts (problem, fix, project, requires_review, ts)
        WHERE origin = {ORIGIN_HINT}""",
)


def compute_row_key(text: str) -> int:
    """Return a row id that needs no lookup and is the same in every index."""
    return xxh3_64_intdigest(text.encode()) >> 1


def compute_named_problem_key(name: str) -> int:
    return compute_row_key("name " + name)


def compute_unnamed_problem_key(fingerprint: str) -> int:
    return compute_row_key("fingerprint " + fingerprint)


def normalize_problem_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
