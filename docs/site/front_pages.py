"""Brings the README and the changelog into the site.

The README's table of pages is the only list of them, and becomes the site's navigation.
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def readme() -> str:
    text = _as_page("README.md")
    navigation = []
    for heading, links in re.findall(
        r"^\| ([^|]+) \| (\[.*) \|$", text.partition("## Manual")[2], re.M
    ):
        pages = [f"{name} <{page}>" for name, page in re.findall(r"\[(.*?)\]\((.*?)\.md\)", links)]
        navigation += ["", "```{toctree}", ":hidden:", f":caption: {heading}", *pages, "```"]
    return "\n".join([text, *navigation])


def changelog() -> str:
    return _as_page("CHANGELOG.md")


def _as_page(name: str) -> str:
    """The text of a file at the repository's root, with its links made relative to docs/."""

    def from_docs(link: re.Match[str]) -> str:
        target = link[1].replace("CHANGELOG.md", "docs/changelog.md")
        return "](" + (
            target.removeprefix("docs/") if target.startswith("docs/") else f"../{target}"
        )

    return re.sub(r"\]\(([^)#:]+)(?=[)#])", from_docs, (ROOT / name).read_text(encoding="utf-8"))
