"""What a column's name says about its values: that they are ids, times or temperatures."""

import re

_ID_WORDS = {"id", "uuid", "guid", "mrn", "identifier"}
NUMBER_WORDS = {"no", "nr", "num", "number", "code", "key", "idx", "index"}
THINGS = {"sample", "specimen", "record", "row", "case", "serial", "accession", "obs", "unnamed"}
_PEOPLE = {"patient", "subject", "participant", "speaker", "person", "name", "surname"}
# Whatever is measured more than once. A column of such a name may also say yes or no.
_INDIVIDUALS = {
    *("pid", "sid", "uid", "eid", "rid", "iid", "ptid", "ppid", "usubjid", "subj", "pat", "ppt"),
    *("donor", "volunteer", "individual", "respondent", "proband", "recipient", "enrollee"),
    *("user", "username", "customer", "client", "employee", "student", "pupil", "infant"),
    *("athlete", "player", "driver", "writer", "talker", "signer", "listener", "household"),
    *("mouse", "rat", "monkey", "macaque", "rabbit", "cow", "pig", "sheep", "horse", "dog"),
    *("paciente", "paziente", "sujet", "sujeto", "teilnehmer", "versuchsperson"),
}
# These name an individual if their values are many, and a kind or a count if they are few.
_KINDS = {
    *("animal", "rodent", "bird", "fish", "cat", "plant", "tree", "child", "baby", "mother"),
    *("family", "litter", "member", "author", "account", "device", "machine", "engine", "vehicle"),
}
_DATE_WORDS = {"date", "datum", "dob", "timestamp", "datetime"}
_CALENDAR_WORDS = {"year", "yr", "jahr", "quarter", "month", "week", "day", "epoch"}
_CLOCK_WORDS = {"time", "unix", "stamp", "elapsed", "utc", "posix", "ts", "s", "ms"}
_TEMPERATURE_WORDS = {"temp", "temperature", "temperatur", "celsius", "tmin", "tmax", "tavg", "dew"}


def words_in(name: str) -> list[str]:
    """The words of `patientNo`, `Patient #` or `patient_no`, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("#", " number ")
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def names_an_id(name: str) -> bool:
    """Whether a name such as `patient`, `visit id` or `sample no` can only be that of an id."""
    words = words_in(name)
    joined = "".join(words)
    if _ID_WORDS & {*words[:1], *words[-1:]} or joined.removesuffix("id") in _PEOPLE:
        return True
    is_numbered = len(words) == 2 and words[1] in NUMBER_WORDS | {"name"}
    if is_numbered and words[0] in _PEOPLE | THINGS:
        return True
    return joined.endswith("id") and joined.removesuffix("id") in THINGS


def names_an_individual(name: str) -> bool:
    """Whether a name is like `donor`, `pid` or `mouse no`."""
    words = words_in(name)
    if len(words) == 2 and words[1] in NUMBER_WORDS | {"name", "tag"}:
        return words[0] in _INDIVIDUALS | _KINDS
    joined = "".join(words)
    is_compound = joined.endswith("id") and joined.removesuffix("id") in _INDIVIDUALS | _KINDS
    return is_compound or joined in _INDIVIDUALS


def names_a_kind(name: str) -> bool:
    """Whether a name is like `animal` or `child`, which may stand over ids or over categories."""
    return "".join(words_in(name)) in _KINDS


def names_a_date(name: str) -> bool:
    return bool(_DATE_WORDS.intersection(words_in(name)))


def names_a_birthday(name: str) -> bool:
    return bool(re.search(r"birth|born|geburt|\bdob\b", " ".join(words_in(name))))


def names_a_time(name: str) -> bool:
    """Whether a name is that of a point in time, such as `year`, and not of a duration or rate."""
    words = set(words_in(name))
    if words & {"age", "per"}:
        return False
    is_clock = bool(words - {"s", "ms"}) and words <= _CLOCK_WORDS
    return is_clock or bool(words & (_DATE_WORDS | _CALENDAR_WORDS))


def names_a_temperature(name: str) -> bool:
    return "°" in name or bool(_TEMPERATURE_WORDS.intersection(words_in(name)))
