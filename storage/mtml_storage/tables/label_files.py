"""Adds to each table the labels that are kept in a file of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.store.downloads import local_path
from mtml_storage.tables.cells import read_texts
from mtml_storage.tables.formats import open_file
from mtml_storage.tables.labelled import load
from mtml_storage.tables.names import count, match_columns
from mtml_storage.tables.source import Source


def attach_labels(sources: Sequence[Source], label: str) -> None:
    paths = sources[0].options.labels
    if paths and len(paths) != len(sources):
        raise InputError(
            f"{count(len(paths), 'file')} of labels for {count(len(sources), 'table')}; "
            "give --labels once for each table, in their order"
        )
    for source, path in zip(sources, paths, strict=False):
        options = replace(source.options, header_row=0, sheets=())
        extra = Source(
            local_path(path), options, [label], source.single_quotes, spaces_separate=False
        )
        _attach(source, open_file(extra)[0], label)


def _attach(source: Source, extra: Source, label: str) -> None:
    table, labels = load([source])[0].batch, load([extra])[0].batch
    names = extra.header[: extra.numbered or None]
    if extra.numbered and len(labels) == len(table) + 1:
        titles = [column[0].as_py() for column in labels.columns[: len(names)]]
        if titles[-1] not in read_texts(labels.columns[len(names) - 1][1:]):
            names, labels = titles, labels.filter(np.arange(len(labels)) > 0)
    if len(labels) != len(table):
        raise InputError(
            f"{extra} has {count(len(labels), 'label')} and {source} has "
            f"{count(len(table), 'row')}; give one label for each row, in the rows' order"
        )
    found = match_columns(list(dict.fromkeys([label, *source.wanted])), names, extra)
    found = {name: at for name, at in found.items() if not names[at].isdecimal()}
    is_indexed = len(names) == 2 and len(labels.columns[0].unique()) == len(labels)
    if label not in found and len(names) > 1 and not is_indexed:
        raise InputError(f"{extra} has {len(names)} columns; keep one, or name it with --label")
    found.setdefault(label, len(names) - 1)
    for name, at in match_columns(names, source.header, source).items():
        theirs = read_texts(labels.columns[names.index(name)])
        if not name.isdecimal() and (read_texts(table.columns[at]) != theirs).any():
            raise InputError(f"{source} and {extra} differ in {name!r}; sort their rows alike")
    shared = match_columns(list(found), source.header, source)
    added = {name: labels.columns[at] for name, at in found.items() if name not in shared}
    columns = [*table.columns[: len(source.header)], *added.values()]
    source.hold([*source.header, *added], columns, table.rows)
    source.notes += [note for note in extra.notes if "no header row" not in note]
