"""A predictor's files. A run's `model/` folder holds nothing that executes:

weights.safetensors   the best checkpoint's weights
corpus/               the corpus without its training shards
arrays/               the closed-form layers; and what follows from the reviews, so that loading is quick
arrays/all/           those layers again, fitted to all three splits
ranker/               the ranker as each view has it, if the run has one
checksums.json        of every other file
model.json            the format, the settings and the terms' weights; written last
"""

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, get_type_hints

import numpy as np
import safetensors.torch

from transnets import storage
from transnets.config import from_record, to_record
from transnets.corpus.histories import SIDES
from transnets.corpus.reviews import Reviews, Split
from transnets.corpus.store import Corpus
from transnets.models.registry import require_allowed
from transnets.predictor.biases import Effects, Shrinkage
from transnets.predictor.known import Known
from transnets.predictor.network import Encoded, model_builder
from transnets.predictor.reader import PhraseLayer
from transnets.predictor.stacking import Weight
from transnets.predictor.tastes import TERMS, Tastes
from transnets.predictor.words import WordLayer
from transnets.progress import Progress
from transnets.ranking.ranker import Ranker
from transnets.runs.folder import MODEL_FORMAT, RunFolder
from transnets.stored import Reader, Writer

if TYPE_CHECKING:
    from transnets.predictor.predictor import Predictor, View

LAYERS: dict[str, Any] = {"words": WordLayer, "phrases": PhraseLayer} | dict.fromkeys(TERMS, Tastes)
TABLES = ("user", "item", "left_out")  # of Effects


def save(predictor: "Predictor", url: str, weights: str | None, rankers: dict[str, Ranker]) -> None:
    storage.remove(f"{url}/model.json")
    writer, arrays = Writer(url), _arrays(predictor)
    whole = predictor.refitted() if weights else None
    if whole and weights:
        writer.bytes("weights.safetensors", storage.read_bytes(weights))
        predictor.corpus.copy_for_prediction(writer, "corpus")
        arrays |= _derived(whole) | {f"all/{name}": values for name, values in _arrays(whole).items()}
    for view, ranker in rankers.items():
        ranker.save(writer, f"ranker/{view}")
    for name, values in arrays.items():
        writer.array(f"arrays/{name}.npy", values)
    record = {
        "format": MODEL_FORMAT,
        "settings": to_record(predictor.settings),
        "shrinkage": predictor.shrinkage,
        "layers": list(_layers(predictor)),
        "refitted": bool(whole),
        "weights": predictor.weights,
        "blend": predictor.blend,
        "base_mean": whole and whole.base and whole.base.mean,
    }
    writer.seal("model.json", record)


def _layers(predictor: "Predictor") -> dict[str, Any]:
    layers = {"words": predictor.words, "phrases": predictor.phrases} | predictor.tastes
    return {name: layer for name, layer in layers.items() if layer}


def _arrays(predictor: "Predictor") -> dict[str, np.ndarray]:
    outputs = {} if predictor.word_outputs is None else {"said": predictor.word_outputs}
    return outputs | _flatten(_layers(predictor))


def _derived(whole: "Predictor") -> dict[str, np.ndarray]:
    reviews, effects = whole.known.reviews, {"base": whole.base} if whole.base else {}
    if whole.base and whole.settings.model.context:
        effects |= {f"{side}_bias": part for side, part in zip(SIDES, whole.bias_parts, strict=True)}
    arrays = {f"{name}_{table}": getattr(each, table) for name, each in effects.items() for table in TABLES}
    counts = dict(zip(SIDES, (reviews.users, reviews.items), strict=True)) if _keeps_codes(whole) else {}
    with Progress(
        "encoding", sum(counts.values()) + whole.explains * len(reviews.texts), "texts"
    ) as progress:
        for side, count in counts.items():
            arrays[f"{side}_codes"] = whole.network.encode_all(side, count)
            progress.advance(count)
        if whole.explains:
            arrays["review_codes"] = whole.reader("explain").codes(reviews.texts, progress.advance)
    return arrays


def _keeps_codes(predictor: "Predictor") -> bool:
    return bool(predictor.weights["network"].weight) or predictor.explains


def load(kind: type["Predictor"], run: str, view: "View", allow_model: str | None) -> "Predictor":
    files, record = RunFolder(run).model()
    require_allowed(from_record(record["settings"]).model.name, allow_model)
    files.pin()
    corpus = Corpus(f"{files.url}/corpus", files)
    loaded = _read(kind, files, record, corpus, *(Split if view == "all" else [Split.TRAIN]))
    loaded.load_model = model_builder(
        loaded.settings, corpus, lambda: safetensors.torch.load(files.bytes("weights.safetensors"))
    )
    if loaded.settings.ranker.name == "default":
        loaded.load_ranker = cache(partial(_load_ranker, files, view, corpus, loaded.known.reviews))
    if view == "all" and record["base_mean"] is not None:
        products = tuple(
            tastes.effects(TERMS[name]).products[0]._replace(weight=weight)
            for name, tastes in loaded.tastes.items()
            if (weight := loaded.weights[name].weight)
        )
        loaded.base = _effects(files, "base")._replace(mean=record["base_mean"], products=products)
        if loaded.settings.model.context:
            loaded.bias_parts = tuple(_effects(files, f"{side}_bias") for side in SIDES)
    if view == "all" and _keeps_codes(loaded):
        loaded.encoded = {
            side: Encoded(cache(partial(files.array, f"arrays/{side}_codes.npy"))) for side in SIDES
        }
    return loaded


def load_terms(kind: type["Predictor"], url: str, corpus: Corpus) -> "Predictor":
    files = Reader.of(url, "model.json", "the model", MODEL_FORMAT)
    return _read(kind, files, files.json("model.json"), corpus, Split.TRAIN)


def _read(
    kind: type["Predictor"], files: Reader, record: dict[str, Any], corpus: Corpus, *splits: Split
) -> "Predictor":
    settings = from_record(record["settings"])
    folder = "arrays/all" if record.get("refitted") and len(splits) > 1 else "arrays"
    layers = {name: _restore(files, f"{folder}/{name}", LAYERS[name]) for name in record["layers"]}
    return kind(
        settings,
        Known.of(corpus, settings, *splits),
        Shrinkage(*record["shrinkage"]),
        model_builder(settings, corpus),
        {name: Weight(*weight) for name, weight in record["weights"].items()},
        word_outputs=files.array(f"{folder}/said.npy") if "words" in layers else None,
        tastes={name: layers.pop(name) for name in TERMS if name in layers},
        blend=tuple(record["blend"]),
        files=files,
        **layers,
    )


def _flatten(parts: dict[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays of nested named tuples, by their names joined with underscores."""
    flat: dict[str, np.ndarray] = {}
    for name, part in parts.items():
        flat |= (
            _flatten(part._asdict(), f"{prefix}{name}_")
            if hasattr(part, "_asdict")
            else {prefix + name: part}
        )
    return flat


def _restore(files: Reader, path: str, kind: Any) -> Any:
    if kind is np.ndarray:
        return files.array(f"{path}.npy")
    return kind(*(_restore(files, f"{path}_{name}", each) for name, each in get_type_hints(kind).items()))


def _effects(files: Reader, name: str) -> Effects:
    user, item, left_out = (files.array(f"arrays/{name}_{table}.npy") for table in TABLES)
    return Effects(0.0, user, item, left_out)


def _load_ranker(files: Reader, view: "View", corpus: Corpus, reviews: Reviews) -> Ranker:
    """Leaving the last out, or a split of one's own, sets a protocol that the view `all` keeps to."""
    ranker = Ranker.load(files, f"ranker/{view}", reviews)
    if view == "train":
        return replace(ranker, timeline=ranker.timeline.training_only())
    return replace(
        ranker, today=corpus.manifest.settings["split"] != "last" and not corpus.manifest.own_splits
    )
