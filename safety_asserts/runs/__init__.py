"""Stored runs: their format, and reading them back."""
