"""Limits on what users give us, well above real use. Past one, input is refused at once."""

MAX_OPEN_ROUNDS = 100_000  # of a loop that only a stop flag ends
MAX_MEMORY_BYTES = 2**50  # of a DRAM that states no capacity
MAX_COMMAND_AXES = 32
MAX_COMMAND_ELEMENTS = 2**50
MAX_WAIT_DISTANCE = 4096  # in rounds
MAX_VERIFIED_COMMANDS = 200_000_000  # loops unrolled
MAX_VERIFIED_PIECES = 20_000_000  # stretches of memory that differ in who touched them last
