"""`SessionLearner`: the analyzer's interface to learning."""

from collections import defaultdict, deque
from collections.abc import Iterator

from error_ledger.capture.learning.outcomes import LoggedCall
from error_ledger.capture.learning.recoveries import RecoveryTracker
from error_ledger.capture.learning.results import CallResult

# Fixes are scored from the end of a longer session.
_MAX_LOGGED_CALLS = 2000
_MAX_LOGGED_COMMAND_LENGTH = 4000


class SessionLearner:
    """Derives hints for each agent of a session, and logs the calls from which known fixes are scored."""

    def __init__(self) -> None:
        self.root = ""  # the session's first working directory
        self.calls: deque[LoggedCall] = deque(maxlen=_MAX_LOGGED_CALLS)
        self._trackers: dict[str, RecoveryTracker] = defaultdict(RecoveryTracker)

    def observe_prompt(self, agent: str) -> None:
        self._trackers[agent].observe_prompt()

    def observe_result(self, agent: str, result: CallResult, ts: str) -> Iterator[tuple[str, list[str]]]:
        """Return a finding key and a hint for each failure of `agent` that `result` recovers from."""
        call = result.call
        if call.command or call.written_paths:
            call = call._replace(input=None, command=call.command[:_MAX_LOGGED_COMMAND_LENGTH])
            self.calls.append(LoggedCall(result._replace(call=call, output=""), ts, agent))
        return self._trackers[agent].observe_result(result, self.root)
