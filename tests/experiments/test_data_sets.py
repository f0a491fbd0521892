"""The four data sets' configs, on generated reviews in their published layouts."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.toy import few_reviews
from transnets.corpus.build import build_corpus
from transnets.corpus.summary import describe
from transnets.experiments.comparison import Scored, compared
from transnets.experiments.lineup import CompareSettings
from transnets.experiments.tables import tables
from transnets.flags import parse, settings_parser


def as_amazon(review):
    return {
        "reviewerID": review["user_id"],
        "asin": review["item_id"],
        "reviewerName": "A. Name",
        "helpful": [0, 0],
        "reviewText": review["text"],
        "overall": float(review["rating"]),
        "summary": "A summary",
        "unixReviewTime": 1393545600,
        "reviewTime": "02 28, 2014",
    }


def as_yelp(review):
    return {
        "review_id": review["user_id"] + review["item_id"],
        "user_id": review["user_id"],
        "business_id": review["item_id"],
        "stars": review["rating"],
        "date": "2016-05-28",
        "text": review["text"],
        "useful": 0,
        "funny": 0,
        "cool": 0,
        "type": "review",
    }


@pytest.mark.parametrize(
    ("name", "rows", "transnet_mse"),
    [
        ("yelp17", "4,153,150", "1.6387"),
        ("az-elec", "7,824,482", "1.8380"),
        ("az-csj", "5,748,920", "1.4487"),
        ("az-mov", "4,607,047", "1.3599"),
    ],
)
def test_a_config_needs_only_the_path_and_shows_the_papers_figures(name, rows, transnet_mse, tmp_path):
    file = tmp_path / yaml.safe_load(Path("configs/sweep-all.yaml").read_text())["tune"]["datasets"][name]
    layout, opener = (as_yelp, open) if name == "yelp17" else (as_amazon, gzip.open)
    with opener(file, "wt") as lines:
        lines.writelines(json.dumps(layout(review)) + "\n" for review in few_reviews(200))
    flags = ["--config", f"configs/{name}.yaml", "--data.source", str(file)]
    corpus = build_corpus(parse(settings_parser("prepare", ""), flags)[0].data, str(tmp_path / "corpus"))

    assert ["rows", "read", "200", rows] in [line.split() for line in describe(corpus.manifest).splitlines()]
    scored = {"transnet": [Scored(0, np.full(corpus.manifest.splits["test"], 3.0), 1.0)]}
    header, row = tables(compared(corpus, CompareSettings(["transnet"]), scored, {}))[0].rows
    assert (header[-1], row[-1]) == ("paper", transnet_mse)
