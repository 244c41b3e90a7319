"""Holds a table from a statistics package, whose numbers may be codes with value labels."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mtml_storage.tables.cells import PADDING, cell_text
from mtml_storage.tables.names import listing, match_columns, match_value, quote
from mtml_storage.tables.source import Source
from mtml_storage.tables.typed import hold_typed

ValueLabels = Mapping[Any, str]


def hold_labelled(
    source: Source, columns: Mapping[str, pa.Array], labels: Mapping[str, ValueLabels]
) -> None:
    """Replace codes by their labels, unless the column is an amount with a few remarks.

    Such an amount is a scale with only its ends labelled, or an age with a label for 99.
    """
    header, held = list(columns), dict(columns)
    asked = match_columns(list(dict.fromkeys(source.wanted)), header, source)
    known = match_columns(list(source.known_levels), header, source)
    known_levels = {header[at]: source.known_levels[name] for name, at in known.items()}
    for name in filter(labels.get, header):
        coded = pc.dictionary_encode(columns[name])
        codes = coded.dictionary.to_pylist()
        texts = {code: str(labels[name].get(code, "")).strip(PADDING) for code in codes}
        used = {code: text for code, text in texts.items() if text}
        is_category = 2 * len(used) > len(codes)
        if name in known_levels:
            # A few new rows say little, so read the column as the model's training did.
            levels = known_levels[name]
            has_labels = any(
                match_value(text, levels) is not None for text in labels[name].values()
            )
        else:
            has_labels = is_category or header.index(name) in asked.values()
        if has_labels:
            words = pa.array([used.get(code) or cell_text(code) for code in codes], pa.string())
            held[name] = pa.DictionaryArray.from_arrays(coded.indices, words)
        elif used and name not in known_levels:
            remarks = listing(f"{cell_text(code)} = {used[code]}" for code in sorted(used))
            source.note(
                f"read {quote(name)} as numbers, since most of its values have no label (but "
                f"{remarks}); --categorical or --missing decides otherwise"
            )
    hold_typed(source, header, list(held.values()))
