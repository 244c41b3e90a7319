"""A Sphinx extension that fills the reference pages from the code, so that they cannot drift."""

import re
from pathlib import Path
from typing import Any

import command_reference
import experiment_reference
import front_pages
import python_reference

_WRITERS = {
    "changelog": front_pages.changelog,
    "readme": front_pages.readme,
    "commands": command_reference.commands,
    "experiment file": experiment_reference.experiment_file,
    "public names": python_reference.index,
}
# What stands between the two comments is for readers of the repository.
_PLACE = re.compile(r"<!-- generated: ([a-z ]+) -->.*?<!-- end -->", re.DOTALL)


def filled(page: str) -> str:
    """The text of a page, with its generated parts in place."""
    return _PLACE.sub(lambda place: _WRITERS[place[1]](), page)


def setup(app: Any) -> dict[str, bool]:
    def fill(app: Any, name: str, source: list[str]) -> None:
        source[0] = filled(source[0])

    def write_pages(app: Any) -> None:
        python_reference.write_pages(Path(app.srcdir, "reference", "api"))

    app.connect("source-read", fill)
    app.connect("builder-inited", write_pages)
    return {"parallel_read_safe": True}
