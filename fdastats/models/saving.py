"""Files of format 1 name `restore` at this address."""

from fdastats.storage import restore

__all__ = ["restore"]
