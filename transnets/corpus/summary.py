"""A corpus in a few lines, for the terminal."""

from transnets.corpus.store import Manifest
from transnets.paper import DATA_SETS, DataSet

LONGEST_ID = 40
MEANINGS = {
    "repeat": "the same user and item again",
    "copy": "the same user's text under another item",
    "core": "a user or an item with fewer rows than --data.core",
    "no time": "no time, which --data.split time needs",
}
ADVICE = {
    "repeat": "check that the user and item columns are the right ones, and that no file is there twice",
    "copy": "shops list one review under every variant of a product, which would leak into the test split",
    "core": "lower --data.core to keep more",
    "no time": "check the time column, or use --data.split random",
}


def describe(manifest: Manifest) -> str:
    lines = [f"Kept {manifest.kept:,} of {manifest.rows:,} rows"]
    reasons = sorted(manifest.dropped, key=lambda reason: -manifest.dropped[reason])
    for reason in reasons:
        meaning = f" ({MEANINGS[reason]})" if reason in MEANINGS else ""
        lines.append(f"  dropped {manifest.dropped[reason]:,}: {reason}{meaning}")
    if (user := manifest.repeater) and user["rows"] >= max(3, manifest.dropped["repeat"] / 10):
        lines.append(
            f"{user['rows']:,} of the repeats are by {_show(user['id'])}: "
            "if that id stands for many people, list it in --data.anonymous"
        )
    if manifest.untimed:
        lines.append(f"{manifest.untimed:,} rows have a time that cannot be read: see --data.date_format")
    if manifest.kept < manifest.rows / 2:
        advice = ADVICE.get(reasons[0], "check that the columns and the rating scale are the right ones")
        lines.append(f"Most rows were lost, chiefly as {reasons[0]}: {advice}")
    if manifest.kept:
        low, high = manifest.scale
        ratings = f"ratings from {low:g} to {high:g}, mean {manifest.mean_rating or 0:.4f}"
        if manifest.complete < manifest.kept:
            alone, unrated = manifest.rated - manifest.complete, manifest.kept - manifest.rated
            lines.append(f"Kept too: {alone:,} ratings with no text, and {unrated:,} rows with no rating")
        lines += [
            f"{manifest.users:,} users, {manifest.items:,} items; "
            + (ratings if manifest.rated else "no ratings"),
            "Split: " + ", ".join(f"{rows:,} {split}" for split, rows in manifest.splits.items()),
            f"{manifest.tokens:,} tokens, a vocabulary of {manifest.words:,} words",
            "Users with the most rows: "
            + ", ".join(f"{_show(user['id'])} {user['rows']:,}" for user in manifest.largest_users),
        ]
    if listed := manifest.catalogue:
        lines.append(
            f"Catalogue: {listed['reviewed']:,} of the {manifest.items:,} items, "
            f"and {listed['rows'] - listed['reviewed']:,} more that nobody has had"
        )
    if published := DATA_SETS.get(manifest.settings.get("name", "")):
        lines += _beside_paper(manifest, published)
    return "\n".join(lines)


def _beside_paper(manifest: Manifest, published: DataSet) -> list[str]:
    counts = {
        "rows read": (manifest.rows, published.rows),
        "reviews kept": (manifest.complete, published.reviews),
        "users": (manifest.users, published.users),
        "items": (manifest.items, published.items),
    }
    return [
        f"{published.title:14}{'this corpus':>13}{'Table 1':>13}",
        *(f"  {label:12}{ours:13,}{theirs:13,}" for label, (ours, theirs) in counts.items()),
        "The paper drops only reviews with no text, so the counts kept here can be lower."
        if manifest.rows == published.rows
        else "The rows read differ from the paper's, so this is not the file that it used.",
    ]


def _show(name: str) -> str:
    """Quoted, with control characters escaped: an id must not be able to steer the terminal."""
    return repr(name if len(name) <= LONGEST_ID else f"{name[:LONGEST_ID]}...")
