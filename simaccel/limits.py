"""Limits on what users give us, well above real use. Past one, input is refused at once."""

MAX_OPEN_ROUNDS = 100_000  # of a loop that only a stop flag ends
