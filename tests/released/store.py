"""Store the fixtures of a release: run this with that release's code on the import path.

    python tests/released/store.py tests/released/format-1

Every review is generated. Paths in the stored records are made relative to the fixtures' folder.
"""

import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow as pa

import transnets

SMALL = "--model.filters 12 --model.latent 12 --model.document_tokens 40 --train.batch_size 50"
COMMON = f"--data.corpus corpus {SMALL} --train.workers 1"
COMMANDS = {
    "default": f"train {COMMON} --train.max_steps 900 --train.learning_rate 0.01",
    "paper": f"train {COMMON} --train.max_steps 200 --recipe paper --model.name transnet-ext",
    "cut-short": f"train {COMMON} --train.max_steps 400 --train.checkpoint_every 10 --train.precision exact",
    "sweep": f"tune {COMMON} --train.max_steps 20 --tune.trials 2",
}
NEW = {"user_id": ["u1", "new"], "item_id": ["new", "i2"], "rating": [None, 2], "text": ["superb", "poor"]}


def reviews():
    """Each user likes one kind of food. One row has no text."""
    dice, said = random.Random(0), ["awful", "poor", "fair", "good", "superb"]
    quality = [dice.gauss(0, 0.6) for _ in range(60)]
    for user in range(400):
        for visit, item in enumerate(dice.sample(range(60), 4)):
            stars = min(5, max(1, round(2 + quality[item] + 2 * (user % 2 == item % 2) + dice.gauss(0, 0.3))))
            text = (
                f"{['love curry', 'adore cake'][user % 2]} {['spicy', 'sugary'][item % 2]} {said[stars - 1]}"
            )
            yield {"user_id": f"u{user}", "item_id": f"i{item}", "rating": stars, "text": f"{text} {visit}"}
    yield {"user_id": "u0", "item_id": "textless", "rating": 1, "text": ""}


def answers(run):
    """What the documented calls give, as plain columns."""
    users, items = [f"u{n}" for n in range(12)] + ["new"], [f"i{n}" for n in range(0, 39, 3)]
    found = {}
    for name, model in {
        "all": transnets.load(run),
        "train": transnets.load(run, view="train"),
        "grown": transnets.load(run).with_reviews(pa.table(NEW)),
    }.items():
        reviewed = model.test_reviews(5)
        found[name] = {
            "predict": model.predict(users, items).to_pydict(),
            "predict reviewed": model.predict(reviewed).to_pydict(),
            "recommend": model.recommend(["u1", "u2", "new"], k=4).to_pydict(),
            "explain": model.explain(users[:3], items[:3], k=2).to_pydict(),
            "estimate": {"estimate": model.estimate(["superb sugary", "awful"]).tolist()},
        }
    return found


def main(folder):
    def start(command):
        return subprocess.Popen([sys.executable, "-m", "transnets", *command.split()], cwd=folder)

    folder.mkdir()
    (folder / "reviews.jsonl").write_text("".join(json.dumps(review) + "\n" for review in reviews()))
    assert start("prepare --data.source reviews.jsonl --data.corpus corpus --data.dimensions 8").wait() == 0
    for name, command in COMMANDS.items():
        job = start(f"{command} --run.dir {name}")
        if name == "cut-short":
            while not list(folder.glob("cut-short/checkpoint_*[2-9]??/state.json")):
                time.sleep(0.01)
            for process in [*psutil.Process(job.pid).children(recursive=True)[::-1], job]:
                process.kill()
        assert job.wait() == 0 or name == "cut-short"
    shutil.copytree(folder / "cut-short", folder / "resumed")
    assert start(f"{COMMANDS['cut-short']} --run.dir resumed").wait() == 0
    (folder / "resumed/checkpoint_000000400/weights.safetensors").rename(folder / "resumed.safetensors")
    shutil.rmtree(folder / "resumed")
    assert start(f"{COMMANDS['paper']} --train.precision exact --run.dir exact").wait() == 0
    (folder / "exact/checkpoint_000000200/weights.safetensors").rename(folder / "exact.safetensors")
    shutil.rmtree(folder / "exact")
    runs = ["default", "paper", json.loads((folder / "sweep/result.json").read_text())["best"]["run"]]
    found = {str((folder / run).relative_to(folder)): answers(folder / run) for run in runs}
    (folder / "answers.json").write_text(json.dumps(found))

    for path in [*folder.rglob(".ray"), *folder.rglob(".lock")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in [*folder.rglob("*.json"), *folder.rglob("*.yaml")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))
    for path in folder.rglob("tensorboard/events.*"):  # its name holds the machine's
        path.rename(path.with_name(".".join(path.name.split(".")[:4]) + ".host"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
