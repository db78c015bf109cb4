"""Commands, their dependencies, the walker that unrolls them, the verifier, and trace files."""
