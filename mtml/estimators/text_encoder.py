"""The transformer that embeds a table's texts."""

import os
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mtml.data.frames import (
    Table,
    as_frame,
    as_table,
    column_cells,
    column_names,
    column_numbers,
    is_missing,
    refuse_times,
)
from mtml.data.tasks import (
    TaskColumn,
    feature_positions,
    read_tasks,
    remember_task_position,
    task_column_in,
    with_tasks,
)
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.text import DEFAULT_ENCODER
from mtml.text.network import EncoderWeights


@with_parameters
class TextEncoder(TransformerMixin, BaseEstimator):
    """Turn texts into vectors of length 1, with a sentence encoder that runs on this machine.

    X is a list of texts, or a table. In a table, each column that holds text is embedded in its
    place, columns of numbers stay as they are, and the task column comes last. A missing text
    counts as an empty one. Only the first 256 tokens of a text are read.

    It needs the extra ``text``. The encoder is downloaded once, and no code from its repository
    is run.

    Parameters
    ----------
    encoder : str or path, default="Xenova/all-MiniLM-L6-v2"
        A repository on Hugging Face, or a folder, with ``tokenizer.json`` and ``onnx/model.onnx``.
        After `fit` it may be set to another place that has the same weights.
    revision : str or None, default=None
        The repository's branch, tag or commit. None is the main branch as it was first fetched.
    task_column : int, str or None, default=None
        Position or name of a column to pass through, as the last column of the output.

    Attributes
    ----------
    weights_ : EncoderWeights
        The encoder's `name`, `revision`, `checksum` and `width`. Other weights are refused.
    text_columns_ : list of int
        The positions of the columns that are embedded.

    Examples
    --------
    >>> texts = ["my card was stolen", "someone took my credit card", "book a table for two"]
    >>> vectors = TextEncoder().fit_transform(texts)  # doctest: +SKIP
    >>> vectors.shape  # doctest: +SKIP
    (3, 384)
    """

    encoder: str | os.PathLike[str] = DEFAULT_ENCODER
    revision: str | None = None
    task_column: TaskColumn = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the encoder and the columns of text. Nothing is learned from the texts.

        Parameters
        ----------
        X : list of str, or array or data frame of shape (n_rows, n_columns)
            The texts, alone or in a table.
        y : None
            Not used.

        Returns
        -------
        self : TextEncoder
        """
        table = self._read(X, reset=True)
        remember_task_position(self, table)
        positions = feature_positions(table, self.task_column)
        texts = [at for at in positions if _holds_text(column_cells(table, at))]
        if not texts:
            raise InputError(
                "X holds no text. Give a list of texts, or a table with such a column."
            )
        self.text_columns_ = texts
        self.weights_ = EncoderWeights.find(os.fspath(self.encoder), self.revision)
        return self

    def transform(self, X: Any) -> Array:
        """Embed the texts.

        Parameters
        ----------
        X : list of str, or array or data frame of shape (n_rows, n_columns)
            Texts, or a table with the columns of `fit` in their order.

        Returns
        -------
        ndarray of shape (n_rows, n_columns_out)
            Of dtype object if there is a task column of strings.
        """
        check_is_fitted(self)
        table = self._read(X, reset=False)
        task_column, names = task_column_in(table, self), column_names(table)
        blocks = []
        for at in feature_positions(table, task_column):
            cells, name = column_cells(table, at), names[at] if names else at
            if at in self.text_columns_:
                blocks.append(self._embed(cells, name))
            else:
                blocks.append(column_numbers(cells, name, "It held numbers in fit."))
        features = np.column_stack(blocks)
        if task_column is None:
            return features
        return with_tasks(features, read_tasks(table, task_column))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of X's columns. By default those seen in `fit`, or else "x0", "x1", ...

        Returns
        -------
        ndarray of str of shape (n_columns_out,)
            A column "message" gives "message_1", "message_2", ...
        """
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [
            self.weights_.feature_names(name) if at in self.text_columns_ else [name]
            for at, name in enumerate(given)
        ]
        if self.task_column is not None:
            position: Any = getattr(self, "task_position_", self.task_column)
            names.append(names.pop(position))
        return np.array([name for own in names for name in own], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> Table:
        if isinstance(X, str):
            raise InputError("X is a single text. Give a list of texts, as in [text].")
        if as_frame(X) is None:
            X = np.asarray(X if hasattr(X, "__len__") else list(X), object)
            X = X[:, None] if X.ndim == 1 else X
        table = as_table(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return table

    def _embed(self, cells: Array, column: Any) -> Array:
        for cell in cells:
            refuse_times(cell, column)
        texts = [_as_text(cell) for cell in cells]
        embedded = self.weights_.embed(texts, os.fspath(self.encoder))
        for problem, number in embedded.problems().items():
            warnings.warn(f"{number:,} of the {len(texts):,} texts: {problem}.", stacklevel=2)
        return embedded.vectors


def _holds_text(cells: Array) -> bool:
    return any(not (isinstance(cell, Real | np.bool_) or is_missing(cell)) for cell in cells)


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if is_missing(cell) else str(cell)
