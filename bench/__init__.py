"""Repeatable measurements of speed. docs/speed.md has the figures. Run one with `python -m bench.NAME`."""
