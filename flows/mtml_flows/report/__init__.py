"""Reports: a store as one self-contained HTML page, and its tables and figures as files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mtml.exceptions import InputError
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.addresses import s3_address

if TYPE_CHECKING:
    from mtml_flows.report.page import Page, Section

__all__ = ["summary_text", "write_report"]


@remembering_inputs()
def write_report(
    store: str | Path,
    out: str | Path | None = None,
    *,
    force: bool = False,
    export: str | Path | None = None,
    extra: Sequence["Section"] = (),
) -> Path | str:
    """Write the page of a run or a model, by default beside the store, and return its path.

    `export` is a folder for every table (CSV, Markdown, LaTeX) and figure (SVG). `extra` sections
    follow the summary. Nothing is written if any of the files exists, unless `force`. Each place
    may be an ``s3://`` address.
    """
    from mtml_storage.store.whole import store_kind

    kind = store_kind(store)

    def make_page() -> "Page":
        page = _page(store, kind)
        page.sections[1:1] = extra
        return page

    out = default_path(store) if out is None else out
    return write_page(make_page, out, inputs=[store], force=force, export=export)


def write_page(
    make_page: Callable[[], "Page"],
    out: str | Path,
    *,
    inputs: Sequence[str | Path],
    force: bool,
    export: str | Path | None,
) -> Path | str:
    """Check the places first, then make a page, and write it with its tables and figures."""
    from mtml_storage.store.output import check_apart, check_output, write_text

    path = s3_address(out) or Path(out)
    for target in filter(None, (path, export)):
        check_apart(target, inputs)
    check_output(path, force=force)
    page = make_page()
    files = {path: page.html()}
    if export is not None:
        folder = s3_address(export) or Path(export)
        for name, exhibit in page.exhibits().items():
            files |= {f"{folder}/{name}.{end}": text for end, text in exhibit.files().items()}
    for file in files:
        check_output(file, force=force)
    for file, text in files.items():
        write_text(file, text, force=force)
    return path


def default_path(store: str | Path) -> Path:
    """The page's place: beside a local store, and in the current folder for a remote one."""
    local = Path(Path(store).name) if s3_address(store) else Path(store)
    local = local.resolve() if local.name in ("", "..") else local
    return local.with_name(f"{local.name.removesuffix('.zip').removesuffix('.zarr')}.html")


def summary_text(store: str | Path) -> str:
    """A run's test errors, as a table for a terminal."""
    from mtml_flows.report.summary import plain_summary

    return plain_summary(store)


def _page(store: str | Path, kind: str) -> "Page":
    if kind == "run":
        from mtml_flows.report.run_page import run_page

        return run_page(store)
    if kind == "model":
        from mtml_flows.report.model_page import model_page

        return model_page(store)
    if kind == "toy":
        from mtml_flows.report.toy_page import toy_page

        return toy_page(store)
    raise InputError(f"{store} holds a {kind}; a report needs a run or a model")
