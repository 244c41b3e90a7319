"""Text columns. The tests that need the default encoder skip where it cannot be downloaded."""

import io
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from mtml import InputError, MultiTaskClassifier, Preprocessor, TextEncoder
from mtml.data.text_blocks import text_blocks
from mtml.regression.columns import ColumnScaling
from mtml.text import DEFAULT_ENCODER, network
from mtml.text.files import find_files
from mtml_flows.cli import main
from mtml_storage import load_model, read_table, save_model

TICKETS = Path(__file__).resolve().parents[3] / "examples/tickets.csv"
ROLES = ["--label", "intent", "--task", "customer"]
NEW = pd.DataFrame(
    [
        ("bank", "a thief took my wallet with the debit card in it", "lost_card"),
        ("bank", "how much money have I got left?", "balance"),
        ("shop", "the parcel has still not arrived", "delivery"),
        ("shop", "these are too small, can I send them back", "return"),
    ],
    columns=["customer", "message", "intent"],
)


@pytest.fixture(scope="module")
def files():
    try:
        return find_files(DEFAULT_ENCODER, None)
    except (ImportError, InputError) as error:
        if os.environ.get("MTML_REQUIRE_ENCODER"):
            raise
        pytest.skip(f"the encoder is not available: {error}")


@pytest.fixture(scope="module")
def desk(files, tmp_path_factory):
    store = tmp_path_factory.mktemp("text") / "desk.zarr"
    assert main(["fit", str(TICKETS), *ROLES, "--text", "message", "--out", str(store)]) == 0
    return store


def test_later_commands_read_the_text_by_themselves(mtml, desk, monkeypatch):
    NEW.to_csv("new.csv", index=False)
    table = mtml(f"predict {desk} new.csv --explain 1 --top 5").table
    assert table["prediction"].tolist() == NEW["intent"].tolist()
    assert (table["top_4_label"] == "").all()  # A customer has three intents.
    training = pd.read_csv(TICKETS)
    assert table["neighbor_1_text"].tolist() == [
        training["message"][row - 2] for row in table["neighbor_1_row"]
    ]
    assert load_model(desk).predict(NEW[:1]).tolist() == ["lost_card"]
    assert DEFAULT_ENCODER in mtml(f"show {desk}").out
    assert mtml(f"transform {desk} new.csv").table.filter(like="embedding").shape == (4, 384)

    lines = NEW.to_json(orient="records", lines=True).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    options = "--top 1 --coverage 0.9 --reject 0.1"
    answers = list(map(json.loads, mtml(f"predict {desk} --stream {options}").out.splitlines()))
    decided = mtml(f"predict {desk} new.csv {options}").table
    for name in ("prediction", "prediction_set", "rejected", "typicality"):
        assert [answer[name] for answer in answers] == decided[name].tolist()
    streamed = [answer["top_1_probability"] for answer in answers]
    np.testing.assert_allclose(streamed, table["top_1_probability"], atol=1e-6)


def test_an_export_holds_no_text_and_takes_a_new_customer(mtml, desk):
    training = pd.read_csv(TICKETS)
    assert mtml(f"export {desk} --out shared.zarr").code == 0
    assert load_model("shared.zarr").origins is None
    training[training["customer"] == "shop"].assign(customer="mall").to_csv("mall.csv", index=False)
    NEW[2:].assign(customer="mall").to_csv("new.csv", index=False)
    for number, model in enumerate((desk, "shared.zarr")):
        assert mtml(f"add-task {model} mall.csv --out {number}.zarr").code == 0
        table = mtml(f"predict {number}.zarr new.csv --explain 1").table
        assert table["prediction"].tolist() == ["delivery", "return"]
        assert table["neighbor_1_text"].isin(training["message"]).all()


def test_empty_long_and_foreign_texts(mtml, desk):
    texts = [
        "  ",
        "I lost my card. " * 5000,
        "Я потерял свою карту",
        "我的银行卡丢了",
        "café card lost",
    ]
    pd.DataFrame({"customer": "bank", "message": texts}).to_csv("odd.csv", index=False)
    result = mtml(f"predict {desk} odd.csv --keep customer")
    assert result.table["prediction"][[0, 1, 4]].tolist() == ["", "lost_card", "lost_card"]
    for note in ("no result for 1 row", "1 text longer than 256", "2 texts in a script"):
        assert note in result.err


def test_other_weights_are_refused_and_a_copy_is_not(mtml, desk, files):
    NEW.to_csv("new.csv", index=False)
    Path("copy").mkdir()
    Path("copy/model.onnx").symlink_to(files.network)
    shutil.copy(files.tokenizer, "copy")
    Path("copy/model.py").write_text("raise SystemExit")
    expected = mtml(f"predict {desk} new.csv --probabilities").out
    assert mtml(f"predict {desk} new.csv --probabilities --encoder copy").out == expected
    tokenizer = Path("copy/tokenizer.json")
    tokenizer.chmod(0o644)
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b'"card"', b'"cardx"'))
    assert mtml(f"predict {desk} new.csv --encoder copy").is_refusal(
        "other weights", files.revision
    )
    tokenizer.write_text("{")
    assert mtml(f"predict {desk} new.csv --encoder copy").is_refusal("damaged")
    assert mtml(f"predict {desk} new.csv --encoder .").is_refusal("holds no encoder")


def test_a_cached_encoder_needs_no_network(desk, monkeypatch):
    network._load.cache_clear()
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it went online"))
    assert load_model(desk).predict(NEW).tolist() == NEW["intent"].tolist()
    assert TextEncoder().fit(["a"]).weights_ == load_model(desk).schema.columns[0].encoder


def test_an_experiment_embeds_each_text_once(mtml, files, monkeypatch):
    asked, embed = [], network._Network.embed
    monkeypatch.setattr(
        network._Network, "embed", lambda self, texts: asked.extend(texts) or embed(self, texts)
    )
    Path("study.toml").write_text(
        'methods = ["euclidean", "lda"]\nrows_per_class = [3]\nrepeats = 2\n[data]\n'
        f'table = "{TICKETS}"\nlabel = "intent"\ntask = "customer"\ntext = "message"\n'
    )
    result = mtml("sweep study.toml --out run.zarr --workers 0")
    assert result.code == 0, result.err
    assert asked == pd.read_csv(TICKETS)["message"].tolist()


def test_a_pipeline_is_saved_and_agrees_with_the_command(files, desk, tmp_path):
    training, columns = pd.read_csv(TICKETS), ["customer", "message"]
    steps = TextEncoder(task_column="customer"), MultiTaskClassifier(task_column=-1)
    pipeline = make_pipeline(*steps).fit(training[columns], training["intent"])
    save_model(pipeline, tmp_path / "pipeline.zarr")
    found = load_model(tmp_path / "pipeline.zarr").predict_proba(NEW[columns])
    np.testing.assert_array_equal(found, pipeline.predict_proba(NEW[columns]))
    np.testing.assert_allclose(found, load_model(desk).predict_proba(NEW), atol=1e-6)
    assert pipeline[0].get_feature_names_out()[[0, -1]].tolist() == ["message_1", "customer"]


def test_an_embedding_is_the_published_models(files):
    """The similarities are those in the documentation of sentence-transformers."""
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = TextEncoder().fit_transform([*texts, None])
    np.testing.assert_allclose(vectors[0] @ vectors[:3].T, [1, 0.6660, 0.1046], atol=1e-3)
    assert np.isfinite(vectors).all()


def test_neither_text_nor_numbers_drown_the_other(files):
    """The class needs both the text and one number, and another number is large noise."""
    table, rng = pd.read_csv(TICKETS), np.random.default_rng(0)
    table = table[table["customer"] == "bank"]

    def draw(texts):
        rows = pd.concat([texts] * 4)
        is_large = np.arange(len(rows)) // len(texts) % 2
        amounts = 1000 * is_large + rng.normal(0, 100, len(rows))
        X = rows[["message"]].assign(amount=amounts, noise=rng.normal(0, 1e6, len(rows)))
        return X, rows["intent"] + is_large.astype(str).astype(object)

    model = make_pipeline(TextEncoder(), MultiTaskClassifier())
    is_held_out = np.arange(len(table)) % 3 == 0
    assert model.fit(*draw(table[~is_held_out])).score(*draw(table[is_held_out])) >= 0.85


def test_an_embedding_is_scaled_as_one_block():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 50)) * rng.uniform(0.1, 1, 50)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    indicators, large = np.eye(40)[rng.integers(40, size=200)], rng.normal(0, 1e9, (200, 1))
    X = np.hstack([large, indicators[:, :2], vectors, large])
    X[::5, 3:53] = np.nan
    assert text_blocks(X) == [slice(3, 53)]
    assert not text_blocks(indicators) and not text_blocks(rng.normal(0, 0.1, (200, 300)))
    variances = Preprocessor().fit_transform(X[1::5]).var(axis=0)
    np.testing.assert_allclose([variances[0], variances[3:53].sum()], [1, 10])
    variances = np.square(ColumnScaling.of(X[1::5]).factors * X[1::5].std(axis=0))
    assert variances[3:53].sum() / variances[0] == pytest.approx(10)


def test_messages_name_the_flag_and_the_install_command(mtml, monkeypatch):
    words = ("--text", 'pip install ".[text]"')
    assert mtml(f"fit {TICKETS} --out m.zarr", *ROLES).is_refusal("'message'", *words)
    assert mtml(f"fit {TICKETS} --out m.zarr --text intent", *ROLES).is_refusal("both name")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert mtml(f"fit {TICKETS} --out m.zarr --text message", *ROLES).is_refusal(*words)
    with pytest.raises(InputError, match="--text"):
        read_table(TICKETS, label="intent", encoder="folder")
