"""Limits on what users give us, well above real use. Past one, input is refused at once."""

MAX_OPEN_ROUNDS = 100_000  # of a loop that only a stop flag ends
MAX_MEMORY_BYTES = 2**50  # of a DRAM that states no capacity
MAX_COMMAND_AXES = 32
MAX_COMMAND_ELEMENTS = 2**50
MAX_WAIT_DISTANCE = 4096  # in rounds
MAX_VERIFIED_COMMANDS = 200_000_000  # loops unrolled
MAX_VERIFIED_PIECES = 20_000_000  # stretches of memory that differ in who touched them last
MAX_YAML_BYTES = 2**20  # of a file that has no limit of its own
MAX_YAML_DEPTH = 100
MAX_YAML_ALIASED_VALUES = 100_000
MAX_CORES = 64
MAX_HARDWARE_COUNT = 2**20  # of rows, lanes, banks, channels and the like
MAX_CACHE_LINES = 2**24
MAX_DIMENSION = 2**31 - 1  # of a one-liner, a built-in workload or a language model
MAX_ONNX_NODES = 1_000_000  # of a model, with its functions expanded
MAX_ONNX_NESTING = 32  # of functions and subgraphs
MAX_TRACE_BYTES = 256 * 2**20
MAX_TRACE_EXPRESSION = 100_000  # characters
MAX_SWEEP_POINTS = 100_000  # of a grid, or of a search's trials
MAX_SHIPPED_BYTES = 2**32  # of the files that a sweep sends to its workers
MAX_SCALESIM_BYTES = 16 * 2**20  # of a layer table or a .cfg
MAX_LAYER_TABLE_ROWS = 100_000
