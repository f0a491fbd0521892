"""The part of a prediction that is a number for the user plus a number for the item."""

import numpy as np


class Effects:
    """`user` and `item` have a last entry for the unknown id, -1.

    `left_out` holds, for each known review, the prediction for its pair had that review been unknown.
    """

    def __init__(self, mean: float, user: np.ndarray, item: np.ndarray, left_out: np.ndarray) -> None:
        self.mean, self.user, self.item, self.left_out = mean, user, item, left_out

    def predict(self, users: np.ndarray, items: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """`own` is the row of each pair's own review, or -1."""
        values = self.mean + self.user[users] + self.item[items]
        if own is not None and (reviewed := own >= 0).any():
            values[reviewed] = self.left_out[own[reviewed]]
        return values

    def plus(self, other: "Effects", weight: float, centre: float) -> "Effects":
        """These effects plus `weight × (other − centre)`."""
        return Effects(
            self.mean + weight * (other.mean - centre),
            self.user + weight * other.user,
            self.item + weight * other.item,
            self.left_out + np.float32(weight) * (other.left_out - np.float32(centre)),
        )
