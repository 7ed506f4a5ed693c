"""Runs a module as a program on another day: `on_a_day 2030-01-07 pytest ARGUMENTS`."""

import runpy
import sys
from datetime import datetime

from safety_asserts.session import waivers


class _Calendar(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.fromisoformat(day).replace(tzinfo=tz)


if __name__ == "__main__":
    _, day, *sys.argv = sys.argv
    waivers.datetime = _Calendar
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
