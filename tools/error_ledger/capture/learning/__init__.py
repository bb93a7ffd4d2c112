"""Learning from sessions: the change between a failure and its recovery, and the outcome of known fixes."""
