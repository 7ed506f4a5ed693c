"""The back end's names, which `reference.py` defines."""

from safety_asserts.models.reference import Activity, Backend, ReplyOrError

__all__ = ["Activity", "Backend", "ReplyOrError"]
