"""Writes the Python reference: an index of the public names, and a page for each."""

import inspect
from itertools import groupby
from pathlib import Path

from public_names import PublicName, public_names


def index() -> str:
    """A table of names and summaries for each section, in Markdown."""
    lines = []
    for section, names in groupby(public_names(), key=lambda public: public.section):
        lines += [f"## {section}", "", "| Name | Purpose |", "|---|---|"]
        lines += [f"| {{py:obj}}`{public.path}` | {_summary(public)} |" for public in names]
        lines.append("")
    pages = [f"{public.name} <api/{public.path}>" for public in public_names()]
    return "\n".join([*lines, "```{toctree}", ":hidden:", *pages, "```"])


def write_pages(folder: Path) -> None:
    """Write a page for each name, and remove those of names that are no longer listed."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.rst"):
        old.unlink()
    for public in public_names():
        (folder / f"{public.path}.rst").write_text(_page(public), encoding="utf-8")


def _summary(public: PublicName) -> str:
    first_paragraph = (inspect.getdoc(public.target) or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split()).replace("|", r"\|")


def _page(public: PublicName) -> str:
    module = public.path.rpartition(".")[0]
    kind = "class" if inspect.isclass(public.target) else "function"
    lines = [public.name, "=" * len(public.name), "", f".. currentmodule:: {module}", ""]
    lines += [f".. auto{kind}:: {public.name}", ""]
    for method in public.methods:
        lines += [f"   .. automethod:: {method}", ""]
    return "\n".join(lines)
