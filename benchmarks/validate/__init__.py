"""Holds the timing model against outside references. docs/validation.md describes the sets and their files."""
