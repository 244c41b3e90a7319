"""Reads a user's labelled table into arrays, by rules that it reports."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml.selection import REGRESSION
from mtml.text import DEFAULT_ENCODER
from mtml.text.network import EncoderWeights
from mtml_storage.options import ReadOptions, TableOptions
from mtml_storage.tables import slips
from mtml_storage.tables.folders import TASK_OF_FILES, task_names
from mtml_storage.tables.formats import open_sources
from mtml_storage.tables.groups import USUAL_FOLDS, GroupSearch, group_names, read_ids
from mtml_storage.tables.label_files import attach_labels
from mtml_storage.tables.labelled import (
    Part,
    column_of_names,
    joint_header,
    load,
    locator,
    no_label_error,
    split_by_label,
)
from mtml_storage.tables.names import (
    find_column,
    listing,
    match_columns,
    match_value,
    number_texts,
    quote,
    respellings,
    select_columns,
)
from mtml_storage.tables.outcomes import (
    check_outcomes,
    outcome_column,
    outcomes_of,
    with_outcomes,
)
from mtml_storage.tables.ranges import Ranges
from mtml_storage.tables.rules import MAX_LEVELS, Reason, best_identifier, classify
from mtml_storage.tables.schema import Column, Encoder, Origins, Schema, TableData
from mtml_storage.tables.source import Source, check_size
from mtml_storage.tables.time_blocks import with_time_blocks
from mtml_storage.tables.typed import spread_vectors
from mtml_storage.tables.unlabelled import with_unlabelled
from mtml_storage.tables.values import clean_training_values

ONE_TASK = "all"
USUAL_LABEL = "label"
SHOWN_CHARACTERS = 1000
DETECT = ReadOptions()


@dataclass(frozen=True)
class _Roles:
    """The columns that the options name, in the header's own spelling."""

    header: list[str]
    label: str
    task: str | None
    group: str | None
    features: list[str]
    ignore: Collection[str]
    categorical: Collection[str]
    as_is: Collection[str]
    text: list[str]


def read_table(
    paths: Any,
    *,
    options: ReadOptions = DETECT,
    folds: int | None = None,
    keep_unlabelled: bool = False,
    **keywords: Any,
) -> TableData:
    """Read a labelled table by the rules of the commands.

    Parameters
    ----------
    paths : path, list of paths or DataFrame
        A path may be a folder.
    options : ReadOptions, optional
        Settles what the file leaves ambiguous, such as its decimal mark.
    folds : int, default=5
        Into how many folds the rows will be split. An id needs as many values to be grouped by,
        and it is the number of any blocks of time.
    keep_unlabelled : bool, default=False
        Whether the rows without a label are given apart, as `unlabelled`, or left out. They are
        always given if the keyword `unlabelled` names further tables.
    **keywords
        Any field of `TableOptions`, such as `label`, `task`, `group`, `ignore` and `as_is`.

    Returns
    -------
    TableData
        The rows as arrays, with notes on the rules that were applied.
    """
    options, folds = TableOptions(**vars(options) | keywords), folds or USUAL_FOLDS
    is_numeric, keeps = options.goal == REGRESSION, keep_unlabelled or bool(options.unlabelled)
    if is_numeric and keeps:
        raise InputError("a regressor cannot learn from unlabelled rows; leave --unlabelled out")
    sources, roles = _open_with_roles(paths, options)
    label, first = roles.label, sources[0]
    parts, roles = _load_tasks(sources, roles, options.task_name)
    classes = None if is_numeric or label in roles.as_is else ()
    parts, blanks = split_by_label(parts, label, classes, keep_unlabelled=keeps)
    if not parts:
        raise no_label_error(label)
    if outcome := outcome_column(parts, label) if is_numeric else None:
        parts = with_outcomes(parts, outcome, list(roles.as_is))
    if not options.task_name:
        roles = _with_column_of_names(roles, [*parts, *blanks], sources)
    others = _other_columns(sources, roles)
    verdicts = _verdicts(parts, roles, others, options)
    schema = replace(_bare_schema(roles, options), outcome=outcome)
    group_notes: list[str] = []
    if roles.group is None:
        settled = {*roles.features, *roles.categorical, *roles.as_is}
        candidates = {name: verdicts.get(name) for name in others if name not in settled}
        schema = GroupSearch(parts, schema, folds, group_notes).apply(candidates, roles.ignore)
        if schema.group in verdicts:
            verdicts[schema.group] = Reason.IDENTIFIER
    schema, notes = _with_columns(schema, verdicts, sources)

    data = gather(sources, parts, schema, notes + group_notes)
    if is_numeric:
        check_outcomes(data, first)
    else:
        slips.check_labels(data, first)
        slips.check_columns_against_label(data, first)
    data.notes.extend(islice(slips.id_notes(data, [*roles.features, *roles.as_is]), 5))
    dated = [name for name in others if name not in roles.as_is]
    data = with_time_blocks(data, parts, dated, folds, keep_groups=roles.group is not None)
    further = options.unlabelled
    return with_unlabelled(data, parts, blanks, further, options, task_name=options.task_name)


def read_before_labelling(paths: Any, options: TableOptions) -> tuple[TableData, list[Part]]:
    """All rows of tables that need have no label, nor a column for it: as arrays, and as read."""
    sources, roles = _open_with_roles(paths, options, needs_label=False)
    parts, roles = _load_tasks(sources, roles, options.task_name)
    if not options.task_name:
        roles = _with_column_of_names(roles, parts, sources)
    verdicts = _verdicts(parts, roles, _other_columns(sources, roles), options)
    schema, notes = _with_columns(_bare_schema(roles, options), verdicts, sources)
    return gather(sources, parts, schema, notes), parts


def gather(
    sources: list[Source],
    parts: list[Part],
    schema: Schema,
    notes: list[str],
    earlier: Ranges | None = None,
) -> TableData:
    """Encode labelled rows.

    `earlier` are the ranges of a model's training rows, if these rows are to be added to it.
    """
    check_size(sources[0], sum(len(part.batch) for part in parts), len(schema.feature_names))
    encoder = Encoder(schema.columns, learning=True)
    X = np.concatenate([encoder.encode(part) for part in parts])
    schema, code_notes = clean_training_values(X, schema, locator(parts), earlier)
    is_blank = np.isnan(X).all(axis=1)
    starts = np.cumsum([0, *(len(part.batch) for part in parts)])
    for part, own in zip(parts, np.split(is_blank, starts[1:-1]), strict=True):
        part.drop_rows(own, "without any measurement")
    if not len(X := X[~is_blank] if is_blank.any() else X):
        raise InputError(f"{sources[0]}: no row to learn from has a value in the model's columns")

    tasks = np.concatenate([part.texts(schema.task, part.task_name, "task") for part in parts])
    tasks, groups = _unified(tasks, schema.task, notes) if schema.task else tasks, None
    if schema.group:
        ids = _unified(read_ids(parts, schema.group), schema.group, notes)
        groups = group_names(ids, tasks if schema.group_within_task else None)
    origins = Origins(
        files=np.concatenate([part.texts(None, part.source.name) for part in parts]),
        rows=np.concatenate([part.batch.rows for part in parts]),
        ids=np.concatenate([part.texts(schema.identifier) for part in parts]),
        texts=_free_texts(parts, schema),
    )
    if schema.outcome:
        labels, label_notes = outcomes_of(parts, schema.outcome), []
    else:
        labels = np.concatenate([part.texts(schema.label) for part in parts])
        label_notes = list(slips.spelling_notes(parts, labels, schema.label))
    schema, absences = _mark_absent_columns(schema, X, tasks)
    notes = [*(note for source in sources for note in source.notes), *notes, *absences]
    notes += [*encoder.notes(), *code_notes, *label_notes]
    return TableData(X, labels, tasks, groups, schema, origins, notes, people=groups)


def _free_texts(parts: list[Part], schema: Schema) -> np.ndarray | None:
    """What an explanation shows of each row's columns of text."""
    if not (names := [column.name for column in schema.columns if column.encoder]):
        return None
    rows = (row for part in parts for row in zip(*map(part.texts, names), strict=True))
    return np.array([" | ".join(filter(None, row))[:SHOWN_CHARACTERS] for row in rows], object)


def _open_with_roles(
    paths: Any, options: TableOptions, *, needs_label: bool = True
) -> tuple[list[Source], _Roles]:
    """Open the tables, and find the columns that the options name."""
    label = options.label
    if options.task is not None and options.task_name:
        raise InputError("--task and --task-name both tell the rows' tasks; give one of them")
    if options.labels and (label is None or str(label).isdecimal()):
        label = USUAL_LABEL
    flags = {"--label": label, "--task": options.task, "--group": options.group}
    given = {flag: str(name) for flag, name in flags.items() if name is not None}
    sources = open_sources(paths, list(given.values()), options)
    attach_labels(sources, given.get("--label", ""))
    first, places = sources[0], joint_header(sources)
    named = ({} if needs_label else {"--label": USUAL_LABEL}) | first.roles | given
    if options.task_name:
        named.pop("--task", None)
    found = _find_roles(named, places, sources, needs_label=needs_label)
    categorical = select_columns(options.categorical, places, first, "--categorical", places)
    text = select_columns(options.text, places, first, "--text", places)
    if options.encoder and not text:
        raise InputError("--encoder embeds columns of text; name them with --text")
    for source in sources:
        check_size(source, source.least_rows, len(source.header))
        kept_whole = {*found.values(), *categorical, *text, *options.ignore}
        spread_vectors(source, source.positions.keys() - kept_whole, MAX_LEVELS)
    header = joint_header(sources)
    roles = _Roles(
        header=header,
        label=found["--label"],
        task=found.get("--task"),
        group=found.get("--group"),
        features=select_columns(options.features, header, first, "--features", places),
        ignore=set(select_columns(options.ignore, header, first, "--ignore", places)),
        categorical=set(categorical),
        as_is=dict.fromkeys(select_columns(options.as_is, header, first, "--as-is", places)),
        text=text,
    )
    others = {name: flag for flag, name in found.items()}
    others |= dict.fromkeys(categorical, "--categorical") | dict.fromkeys(roles.ignore, "--ignore")
    for name in (name for name in text if name in others):
        raise InputError(f"--text and {others[name]} both name {name!r}; give it to one of them")
    return sources, roles


def _load_tasks(
    sources: list[Source], roles: _Roles, task_name: str | None
) -> tuple[list[Part], _Roles]:
    """Read every row, and name the task of those whose task no column tells."""
    names = task_names(sources) if len(sources) > 1 else [ONE_TASK]
    parts = load(sources, [task_name] * len(sources) if task_name else names)
    # Rows that `suggest` took from several files, each a task, name their files in a column.
    plain = [part.task_name for part in parts if TASK_OF_FILES not in part.positions]
    if task_name or roles.task or not 0 < len(plain) < len(parts):
        return parts, roles
    dealt = []
    for part in parts:
        tasks = part.texts(TASK_OF_FILES, part.task_name)
        for task in dict.fromkeys(tasks.tolist()):
            if (at := match_value(task, plain)) is None:
                return parts, roles
            dealt.append(replace(part, batch=part.batch.filter(tasks == task), task_name=plain[at]))
    return dealt, replace(roles, ignore={*roles.ignore, TASK_OF_FILES})


def _with_column_of_names(roles: _Roles, parts: list[Part], sources: list[Source]) -> _Roles:
    if roles.task is not None or not 1 < len(sources) == len({id(p.source) for p in parts}):
        return roles
    columns = [name for name in roles.header if name != roles.label]
    return replace(roles, task=column_of_names(parts, columns))


def _other_columns(sources: list[Source], roles: _Roles) -> list[str]:
    taken = {roles.label, roles.task, roles.group, sources[0].roles.get("--task"), *roles.text}
    return [name for name in roles.header if name not in taken]


def _verdicts(
    parts: list[Part], roles: _Roles, others: list[str], options: TableOptions
) -> dict[str, Column | Reason]:
    """The rule for each column that may be learned from."""
    free = set(others).difference(roles.ignore)
    verdicts: dict[str, Column | Reason] = {
        name: classify(
            name,
            parts,
            chosen=bool(roles.features),
            categorical=name in roles.categorical,
            as_is=name in roles.as_is,
        )
        for name in roles.features or others
        if name in free
    }
    if roles.text:
        encoder = EncoderWeights.find(options.encoder or DEFAULT_ENCODER)
        verdicts |= {name: Column(name, encoder=encoder) for name in roles.text}
    return verdicts


def _bare_schema(roles: _Roles, options: TableOptions) -> Schema:
    return Schema(
        label=roles.label,
        task=roles.task,
        group=roles.group,
        identifier=None,
        columns=(),
        missing=tuple(options.missing),
        single_quotes=True,
        as_is=tuple(roles.as_is),
    )


def _with_columns(
    schema: Schema, verdicts: dict[str, Column | Reason], sources: list[Source]
) -> tuple[Schema, list[str]]:
    """Complete the schema from the rule for each column, and say what was done."""
    columns = tuple(verdict for verdict in verdicts.values() if isinstance(verdict, Column))
    numbered = max(source.numbered for source in sources)
    if numbered:  # Columns past the last with a value are only spare separators.
        used = [schema.label, schema.task, schema.group, *(column.name for column in columns)]
        numbered = max([numbered, *(int(name) for name in used if name and name.isdecimal())])
        verdicts = {n: v for n, v in verdicts.items() if not n.isdecimal() or int(n) <= numbered}
    notes = _column_notes(verdicts)
    if not columns:
        reasons = "; ".join(notes) or "add columns of measurements"
        raise InputError(f"{sources[0]} has no column to learn from: {reasons}")
    ids = [name for name, verdict in verdicts.items() if verdict is Reason.IDENTIFIER]
    identifier = best_identifier(ids) or schema.group
    return replace(schema, columns=columns, identifier=identifier, numbered_columns=numbered), notes


def _find_roles(
    roles: dict[str, str], header: list[str], sources: list[Source], *, needs_label: bool
) -> dict[str, str]:
    if "--label" not in roles:
        raise InputError(
            f"name the column with the classes (--label), or their file (--labels). "
            f"{sources[0]} has the columns {listing(header, 12)}"
        )
    label = roles["--label"]
    if not (needs_label or label.isdecimal() or match_columns([label], header, sources[0])):
        header = [*header, label]  # The column is yet to be added.
    found = {flag: find_column(name, header, sources[0], flag) for flag, name in roles.items()}
    for flag, column in found.items():
        # One recording or patient can be both the group and the task, but never the label.
        if flag != "--label" and column == found["--label"]:
            raise InputError(f"{flag} and --label both name {column!r}; give each its own column")
        if flag == "--label" and not needs_label:
            continue
        for source in (source for source in sources if column not in source.positions):
            raise InputError(
                f"{source} has no column {column!r} ({flag}). "
                f"Its columns are {listing(source.header, 12)}"
                + ". If it has no labels, give it with --unlabelled"
                * (flag == "--label")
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
        elif verdict.encoder:
            notes.append(f"embedded {quote(name)} as {verdict.encoder.width} numbers")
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
