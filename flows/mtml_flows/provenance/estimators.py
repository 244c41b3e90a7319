"""When a user's estimator counts as the one that a run has stored."""

from collections.abc import Mapping
from typing import Any

from mtml_storage.runs.reader import read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Location
from mtml_storage.store.manifest import DamagedStoreError

Record = dict[str, Any]
_WORDS = {"tune": "grid to tune"} | dict.fromkeys(
    ("checksum", "syntax_checksum"), "checksum of the code and parameters"
)


def compared_keys(estimator: Mapping[str, Any], other: Mapping[str, Any]) -> Record:
    """What must be equal in two estimators' records, by the words that a message has for it.

    Runs before format 3 have only the checksum of the exact text.
    """
    both_have_syntax = "syntax_checksum" in estimator and "syntax_checksum" in other
    ignored = "checksum" if both_have_syntax else "syntax_checksum"
    return {_WORDS.get(key, key): value for key, value in estimator.items() if key != ignored}


def with_mended_methods(stored: Record, new: Record, location: Location) -> Record:
    """The stored record, in which a method without a finished cell takes its new definition."""
    then, now = stored["settings"]["methods"], new["settings"]["methods"]
    mended = {}
    for name in then.keys() & now.keys():
        # The axes of its grid and its draws name the cells that have failed, so they stay.
        keys = [key for key in ("estimator", "fixed") if key in then[name] and key in now[name]]
        mended[name] = then[name] | {key: now[name][key] for key in keys}
    if all(mended[name] == then[name] for name in mended):
        return stored
    try:
        cells = read_run(location).columns("method", "status")
    except DamagedStoreError:  # What it has finished is not known.
        return stored
    finished = set(cells["method"][cells["status"] == OK])
    methods = then | {name: rules for name, rules in mended.items() if name not in finished}
    return stored | {"settings": stored["settings"] | {"methods": methods}}
