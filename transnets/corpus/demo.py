"""Generated restaurant reviews, for a first run that needs no download.

Each diner loves one kind of food and hates another, and each restaurant serves one kind. Both show in
the text. A diner has too few ratings to reveal a taste, and biases cannot express one, so only a model
that reads the reviews can tell who will like what.
"""

import json
import random
from collections.abc import Iterator
from typing import Any

from transnets import storage

DINERS, RESTAURANTS, VISITS = 5000, 400, 4
# Word vectors tell words apart only by their neighbours, so each kind of food has words of its own.
KINDS = (
    ("hot curry", "fiery chilli", "hot chilli"),
    ("sweet cake", "sticky pudding", "sweet pudding"),
    ("smoked ribs", "grilled steak", "grilled ribs"),
    ("green salad", "raw vegetables", "green vegetables"),
)
JUDGEMENTS = {
    1: ("An awful meal.", "Dreadful, never again.", "We left most of it."),
    2: ("A poor meal.", "Rather disappointing.", "Not worth the price."),
    3: ("An average meal.", "Fine, but forgettable.", "It did the job."),
    4: ("A good meal.", "Very enjoyable.", "Worth the price."),
    5: ("A superb meal.", "Wonderful from start to end.", "We can't wait to return!"),
}
ASIDES = (
    "We came on a Tuesday.",
    "It's near the station.",
    "I booked ahead.",
    "My sister came too.",
    "It was raining.",
)


def demo_reviews() -> Iterator[dict[str, Any]]:
    dice = random.Random(0)
    kinds = dice.choices(KINDS, (5, 3, 2, 1), k=RESTAURANTS)
    restaurants = [(kind, dice.gauss(0, 0.4)) for kind in kinds]
    for diner in range(DINERS):
        (loved, hated), generosity = dice.sample(KINDS, 2), dice.gauss(0, 0.3)
        for restaurant in dice.sample(range(RESTAURANTS), VISITS):
            kind, quality = restaurants[restaurant]
            stars = (
                3.2 + quality + generosity + 1.2 * ((kind == loved) - (kind == hated)) + dice.gauss(0, 0.4)
            )
            rating = min(5, max(1, round(stars)))
            sentences = [
                f"I really love {dice.choice(loved)}.",
                f"I can't stand {dice.choice(hated)}.",
                f"The house speciality is {dice.choice(kind)}.",
                dice.choice(JUDGEMENTS[rating]),
                dice.choice(ASIDES),
            ]
            text = " ".join(dice.sample(sentences, len(sentences)))
            yield {
                "user_id": f"diner-{diner}",
                "item_id": f"restaurant-{restaurant}",
                "rating": rating,
                "text": text,
            }


def demo_source(folder: str) -> str:
    """The URL of the generated reviews, which are written into `folder` if they are not there yet."""
    url = f"{folder}/generated-reviews.jsonl"
    if not storage.exists(url):
        storage.write_bytes(url, "".join(json.dumps(review) + "\n" for review in demo_reviews()).encode())
    return url
