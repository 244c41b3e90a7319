"""What a fitted object computes once for all queries stays out of its copies and pickles."""

from dataclasses import fields
from typing import Any


class Caching:
    """A base for frozen dataclasses with a `cached_property`. A copy starts with none computed."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
