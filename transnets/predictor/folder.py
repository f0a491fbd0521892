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
from transnets.corpus.histories import SIDES, Index
from transnets.corpus.reviews import Reviews, Split
from transnets.corpus.store import Corpus
from transnets.kernels.threads import in_parallel, in_parts
from transnets.models.registry import require_allowed
from transnets.predictor.biases import Effects, Shrinkage
from transnets.predictor.known import Known
from transnets.predictor.network import Encoded, ModelBuilder, Network
from transnets.predictor.reader import PhraseLayer, review_codes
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
ENCODED_ROWS = 8000  # in a part
TABLES = ("user", "item", "left_out")  # of Effects


def save(predictor: "Predictor", url: str, weights: str | None, rankers: dict[str, Ranker]) -> None:
    storage.remove(f"{url}/model.json")
    writer, arrays = Writer(url), _arrays(predictor)
    whole = predictor.refitted() if weights else None
    if whole and weights:
        writer.bytes("weights.safetensors", storage.read_bytes(weights))
        predictor.corpus.copy_for_prediction(writer, "corpus")
        arrays |= _derived(whole) | {f"all/{name}": values for name, values in _arrays(whole).items()}
        _write_codes(writer, whole)
    elif predictor.kind.reads:
        arrays |= _for_workers(predictor)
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
    effects = {"base": whole.base} if whole.base else {}
    if whole.base and whole.settings.model.context:
        effects |= {f"{side}_bias": part for side, part in zip(SIDES, whole.bias_parts, strict=True)}
    return _tables(effects)


def _tables(effects: dict[str, Effects]) -> dict[str, np.ndarray]:
    return {f"{name}_{table}": getattr(each, table) for name, each in effects.items() for table in TABLES}


def _for_workers(predictor: "Predictor") -> dict[str, np.ndarray]:
    """What training needs for every review. A node's workers map one copy of it."""
    known, (base, context) = predictor.known, predictor.examples()
    arrays = {"rows": known.rows}
    for side, (starts, members) in known.worded.groups.items():
        arrays |= {f"{side}_starts": starts, f"{side}_members": members}
    if base and context is not None:
        arrays |= {"biases_left_out": predictor.biases.left_out, "context": context}
        effects = {"examples": base} | {
            name: term for name, term in predictor.terms.items() if name not in TERMS
        }
        arrays |= _tables(effects) | {f"{name}_mean": np.array([each.mean]) for name, each in effects.items()}
    return arrays


def _write_codes(writer: Writer, whole: "Predictor") -> None:
    """Every document's encoding and every review's, a part at a time."""
    if not _keeps_codes(whole):
        return
    known, build, seed, reads_text = whole.known, whole.load_model, whole.settings.seed, whole.reads_text
    reviews = known.worded.reviews if reads_text else known.reviews  # made now, the index goes with `known`
    rows: dict[str, Any] = {
        side: np.append(np.arange(count), -1).astype(np.int32)
        for side, count in zip(SIDES, (reviews.users, reviews.items), strict=True)
    } | ({"review": range(len(reviews.texts))} if whole.explains else {})

    def codes(part: tuple[Any, Any]) -> np.ndarray:
        if part[0] == "review":
            return review_codes(build(), reviews.texts.take(np.array(part[1])))
        return Network(build(), known.histories if reads_text else None, seed).encode(*part)

    with Progress("encoding", sum(map(len, rows.values())), "texts") as progress:
        for name, each in rows.items():
            parts = [(name, part) for part in in_parts(each, ENCODED_ROWS)]
            found = in_parallel(codes, parts, here=map)  # the kernel has threads of its own
            writer.rows(f"arrays/{name}_codes.npy", len(each), progress.counting(found))


def _keeps_codes(predictor: "Predictor") -> bool:
    return bool(predictor.weights["network"].weight) or predictor.explains


def load(kind: type["Predictor"], run: str, view: "View", allow_model: str | None) -> "Predictor":
    files, record = RunFolder(run).model()
    require_allowed(from_record(record["settings"]).model.name, allow_model)
    files.pin()
    corpus = Corpus(f"{files.url}/corpus", files)
    loaded = _read(kind, files, record, corpus, *(Split if view == "all" else [Split.TRAIN]))
    loaded.load_model = ModelBuilder(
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
        loaded.base = _effects(files, "base", record["base_mean"])._replace(products=products)
        if loaded.settings.model.context:
            loaded.bias_parts = tuple(_effects(files, f"{side}_bias") for side in SIDES)
    if view == "all" and _keeps_codes(loaded):
        loaded.encoded = {
            side: Encoded(cache(partial(files.array, f"arrays/{side}_codes.npy"))) for side in SIDES
        }
    return loaded


def load_terms(kind: type["Predictor"], url: str, corpus: Corpus) -> "Predictor":
    files = Reader.of(url, "model.json", "the model", MODEL_FORMAT)
    loaded = _read(kind, files, files.json("model.json"), corpus, Split.TRAIN)
    if "arrays/rows.npy" in files.checksums:
        known, array = loaded.known, lambda name: files.array(f"arrays/{name}.npy")
        known.rows = array("rows")
        groups = {side: (array(f"{side}_starts"), array(f"{side}_members")) for side in SIDES}
        known.worded = Index(known.reviews, known.worded_rows, groups)
        if known.worded.rows is known.rows:
            known.index = known.worded
    if "arrays/context.npy" in files.checksums:
        loaded.biases.left_out = array("biases_left_out")
        loaded.stored_examples = _effects(files, "examples", array("examples_mean").item()), array("context")
        loaded.terms = {name: tastes.effects(TERMS[name]) for name, tastes in loaded.tastes.items()}
        if loaded.words:
            loaded.terms["word_layer"] = _effects(files, "word_layer", array("word_layer_mean").item())
    return loaded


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
        ModelBuilder(settings, corpus),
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


def _effects(files: Reader, name: str, mean: float = 0.0) -> Effects:
    user, item, left_out = (files.array(f"arrays/{name}_{table}.npy") for table in TABLES)
    return Effects(mean, user, item, left_out)


def _load_ranker(files: Reader, view: "View", corpus: Corpus, reviews: Reviews) -> Ranker:
    """Leaving the last out, or a split of one's own, sets a protocol that the view `all` keeps to."""
    ranker = Ranker.load(files, f"ranker/{view}", reviews)
    if view == "train":
        return replace(ranker, timeline=ranker.timeline.training_only())
    return replace(
        ranker, today=corpus.manifest.settings["split"] != "last" and not corpus.manifest.own_splits
    )
