"""The one process that calls models. Tests only wait for what it writes to its journal."""
