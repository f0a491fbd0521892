"""Print the CPU seconds of one epoch of RecTools' SASRec.

`benchmarks.ranking epoch` runs it, with a Python that has `pip install rectools[torch]`.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from rectools.dataset import Dataset
from rectools.models import SASRecModel

torch.set_num_threads(1)
user, item = np.load(sys.argv[1])  # each user's rows, in order
times = pd.to_datetime(np.arange(len(user)), unit="s")
rows = pd.DataFrame({"user_id": user, "item_id": item, "weight": 1.0, "datetime": times})
marks = []


def mark(*_: object) -> None:
    marks.append(time.process_time())


def trainer(**_: object) -> Trainer:
    clock = LambdaCallback(on_train_epoch_start=mark, on_train_epoch_end=mark)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(max_epochs=1, accelerator="cpu", callbacks=[clock], **quiet)


settings = {"n_blocks": 1, "n_heads": 1, "n_factors": 64, "session_max_len": 50, "n_negatives": 256}
SASRecModel(loss="sampled_softmax", get_trainer_func=trainer, **settings).fit(Dataset.construct(rows))
print(marks[1] - marks[0])
