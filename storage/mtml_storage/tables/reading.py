"""Reads a user's labelled table into arrays, by rules that it reports."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.options import ReadOptions, TableOptions
from mtml_storage.tables import slips
from mtml_storage.tables.formats import open_sources, task_names
from mtml_storage.tables.label_files import attach_labels
from mtml_storage.tables.labelled import Part, column_of_names, joint_header, load_labelled
from mtml_storage.tables.names import (
    find_column,
    listing,
    number_texts,
    quote,
    respellings,
    select_columns,
)
from mtml_storage.tables.rules import MAX_LEVELS, Reason, best_identifier, classify
from mtml_storage.tables.schema import Column, Encoder, Origins, Schema, TableData
from mtml_storage.tables.source import Source, check_size
from mtml_storage.tables.typed import spread_vectors

ONE_TASK = "all"
DETECT = ReadOptions()


def read_table(paths: Any, *, options: ReadOptions = DETECT, **keywords: Any) -> TableData:
    """Read a file, a folder, a list of files or a DataFrame."""
    options = TableOptions(**vars(options) | keywords)
    label, task, group = options.label, options.task, options.group
    features, ignore, categorical = options.features, options.ignore, options.categorical
    if options.labels and (label is None or str(label).isdecimal()):
        label = "label"
    roles = {"--label": label, "--task": task, "--group": group}
    given = {flag: str(name) for flag, name in roles.items() if name is not None}
    sources = open_sources(paths, list(given.values()), options)
    attach_labels(sources, given.get("--label", ""))
    first, places = sources[0], joint_header(sources)
    found = _find_roles(first.roles | given, places, sources)
    label, task, group = found["--label"], found.get("--task"), found.get("--group")
    coded = set(select_columns(categorical, places, first, "--categorical", places))
    for source in sources:
        check_size(source, source.least_rows, len(source.header))
        spread_vectors(
            source, source.positions.keys() - {label, task, group, *coded, *ignore}, MAX_LEVELS
        )
    header = joint_header(sources)
    chosen = select_columns(features, header, first, "--features", places)
    ignored = set(select_columns(ignore, header, first, "--ignore", places))

    parts = load_labelled(sources, label)
    names = task_names(sources) if len(sources) > 1 else [ONE_TASK]
    if task is None and len(parts) == len(sources) > 1:
        task = column_of_names(parts, [name for name in header if name != label], names)
    ignored.update(filter(None, [label, task, group, first.roles.get("--task")]))
    verdicts = {
        name: classify(name, parts, chosen=bool(chosen), categorical=name in coded)
        for name in chosen or header
        if name not in ignored
    }
    columns = tuple(verdict for verdict in verdicts.values() if isinstance(verdict, Column))
    numbered = max(source.numbered for source in sources)
    if numbered:  # Columns past the last with a value are only spare separators.
        used = [label, task, group, *(column.name for column in columns)]
        numbered = max([numbered, *(int(name) for name in used if name and name.isdecimal())])
        verdicts = {n: v for n, v in verdicts.items() if not n.isdecimal() or int(n) <= numbered}
    notes = _column_notes(verdicts)
    if not columns:
        reasons = "; ".join(notes) or "add columns of measurements"
        raise InputError(f"{first} has no column to learn from: {reasons}")
    identifier = best_identifier([n for n, v in verdicts.items() if v is Reason.IDENTIFIER])
    missing = tuple(options.missing)
    schema = Schema(label, task, group, identifier or group, columns, missing, numbered, True)
    data = gather(sources, parts, schema, names, notes)
    data.notes.extend(islice(slips.class_notes(data, first), 5))
    data.notes.extend(islice(slips.id_notes(data, chosen), 5))
    return data


def gather(
    sources: list[Source], parts: list[Part], schema: Schema, names: list[str], notes: list[str]
) -> TableData:
    """Encode labelled rows. Those of a table without the task column get its entry in `names`."""
    check_size(sources[0], sum(len(part.batch) for part in parts), len(schema.feature_names))
    encoder, blocks = Encoder(schema.columns, learning=True), []
    for part in parts:
        block = encoder.encode(part)
        is_blank = np.isnan(block).all(axis=1)
        part.drop_rows(is_blank, "without any measurement")
        blocks.append(block[~is_blank])
    X = np.concatenate(blocks)
    if not len(X):
        raise InputError(f"{sources[0]}: no labelled row has a value in the model's columns")
    name_of = dict(zip(map(id, sources), names, strict=True))
    tasks = np.concatenate([p.texts(schema.task, name_of[id(p.source)], "task") for p in parts])
    tasks, groups = _unified(tasks, schema.task, notes) if schema.task else tasks, None
    if schema.group:
        groups = np.concatenate([part.texts(schema.group, role="group") for part in parts])
        groups = _unified(groups, schema.group, notes)
    origins = Origins(
        np.concatenate([part.texts(None, part.source.name) for part in parts]),
        np.concatenate([part.batch.rows for part in parts]),
        np.concatenate([part.texts(schema.identifier) for part in parts]),
    )
    labels = np.concatenate([part.texts(schema.label) for part in parts])
    schema, absences = _mark_absent_columns(schema, X, tasks)
    notes = [*(note for source in sources for note in source.notes), *notes, *absences]
    notes += [*encoder.notes(), *slips.code_notes(schema, X)]
    notes += slips.spelling_notes(parts, labels, schema.label)
    return TableData(X, labels, tasks, groups, schema, origins, notes)


def _find_roles(roles: dict[str, str], header: list[str], sources: list[Source]) -> dict[str, str]:
    if "--label" not in roles:
        raise InputError(
            f"name the column with the classes (--label), or their file (--labels). "
            f"{sources[0]} has the columns {listing(header, 12)}"
        )
    found = {flag: find_column(name, header, sources[0], flag) for flag, name in roles.items()}
    for flag, column in found.items():
        # One recording or patient can be both the group and the task, but never the label.
        if flag != "--label" and column == found["--label"]:
            raise InputError(f"{flag} and --label both name {column!r}; give each its own column")
        for source in (source for source in sources if column not in source.positions):
            raise InputError(
                f"{source} has no column {column!r} ({flag}). "
                f"Its columns are {listing(source.header, 12)}"
            )
    return found


def _unified(values: np.ndarray, column: str, notes: list[str]) -> np.ndarray:
    """`Leeds` and `leeds` are one site, and `P01` and `P01.` one patient."""
    if not (usual := respellings(Counter(values))):
        return values
    changes = [f"{quote(rare)} as {quote(common)}" for rare, common in usual.items()]
    notes.append(f"in {quote(column)}, read {', '.join(changes[:6])}" + " ..." * (len(usual) > 6))
    return np.array([usual.get(value, value) for value in values], dtype=object)


def _column_notes(verdicts: dict[str, Column | Reason]) -> list[str]:
    left_out, notes = defaultdict(list), []
    for name, verdict in verdicts.items():
        if isinstance(verdict, Reason):
            left_out[verdict.value].append(name)
        elif verdict.levels:
            notes.append(f"used {quote(name)} as categories: {listing(verdict.levels)}")
        elif verdict.unit:
            notes.append(f"read {quote(name)} as numbers in {quote(verdict.unit)}")
    return [f"left out {listing(names, 12)}: {why}" for why, names in left_out.items()] + notes


def _mark_absent_columns(
    schema: Schema, X: np.ndarray, tasks: np.ndarray
) -> tuple[Schema, list[str]]:
    names, codes = number_texts(tasks)
    columns, absent = [], defaultdict(list)
    for column, start in zip(schema.columns, schema.starts, strict=True):
        known = np.bincount(codes[~np.isnan(X[:, start])], minlength=len(names))
        columns.append(column if known.all() else replace(column, optional=True))
        if not known.all():
            absent[listing(sorted(names[at] for at in np.flatnonzero(known == 0)))].append(
                column.name
            )
    notes = [
        f"task {where} has no values in {listing(which)}, so they count as missing there"
        for where, which in absent.items()
    ]
    return replace(schema, columns=tuple(columns)), notes[:10]
