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
    focus: str | None = None,
    extra: Sequence["Section"] = (),
) -> Path | str:
    """Write the report of a run or a model as one HTML page.

    Each place may also be an ``s3://`` address.

    Parameters
    ----------
    store : str or Path
        The run or the model.
    out : str or Path, optional
        The page to write. By default it goes beside the store.
    force : bool, default=False
        Whether to replace existing files. Without it, nothing is written if any of them exists.
    export : str or Path, optional
        A folder that also gets every table as CSV, Markdown and LaTeX, and every figure as SVG and
        PDF. For a run it also gets `cells`, the table of all its cells.
    focus : str, optional
        The method of a run that the others are compared with. By default it is your own
        estimator, if the run has one.
    extra : sequence, optional
        Further sections, which mtml's own commands add after the summary.

    Returns
    -------
    Path or str
        Where the page was written.
    """
    from mtml_storage.store.whole import store_kind

    kind = store_kind(store)

    def make_page() -> "Page":
        page = _page(store, kind, focus)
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
    from mtml_storage.store.output import atomic_file, check_output, check_outside

    path = s3_address(out) or Path(out)
    check_output(path, force=force, inputs=inputs)
    if export is not None:
        check_outside(export, inputs)
    page = make_page()
    files = {path: page.html().encode(errors="replace")}
    if export is not None:
        folder = s3_address(export) or Path(export)
        files |= {f"{folder}/{name}": content for name, content in page.exported().items()}
    for file in files:
        check_output(file, force=force, inputs=inputs)
    for file, content in files.items():
        with atomic_file(file, force=force) as draft:
            draft.write_bytes(content)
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


def _page(store: str | Path, kind: str, focus: str | None) -> "Page":
    if kind == "run":
        from mtml_flows.report.run_page import run_page

        return run_page(store, focus)
    if focus is not None:
        raise InputError(f"--focus names a method of a run, and {store} holds a {kind}")
    if kind == "model":
        from mtml_flows.report.model_page import model_page

        return model_page(store)
    if kind == "toy":
        from mtml_flows.report.toy_page import toy_page

        return toy_page(store)
    raise InputError(f"{store} holds a {kind}; a report needs a run or a model")
