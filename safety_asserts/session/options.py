from safety_asserts.core.settings import settings_from

__all__ = ["settings_from"]
