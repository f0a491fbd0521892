"""What Catherine and Cohen (2017) report: their data sets' sizes (Table 1) and their test MSE."""

from typing import NamedTuple

COLUMNS = ("deepconn-test-reviews", "mf", "deepconn", "deepconn-revab", "transnet", "transnet-ext")


class DataSet(NamedTuple):
    title: str
    users: int
    items: int
    reviews: int  # with text
    rows: int  # as published
    mse: tuple[float, ...]  # for each of COLUMNS


# fmt: off
DATA_SETS = {
    "yelp17": DataSet("Yelp17", 1_029_432, 144_072, 4_153_150, 4_153_150,
                      (1.2106, 1.8661, 1.8984, 1.7045, 1.6387, 1.5913)),
    "az-elec": DataSet("AZ-Elec", 4_200_520, 475_910, 7_820_765, 7_824_482,
                       (0.9791, 1.8898, 1.9704, 2.0774, 1.8380, 1.7781)),
    "az-csj": DataSet("AZ-CSJ", 3_116_944, 1_135_948, 5_748_260, 5_748_920,
                      (0.7747, 1.5212, 1.5487, 1.7044, 1.4487, 1.4780)),
    "az-mov": DataSet("AZ-Mov", 2_088_428, 200_915, 4_606_671, 4_607_047,
                      (0.9392, 1.4324, 1.3611, 1.5276, 1.3599, 1.2691)),
}
# fmt: on
