"""ray job submit -- python rayjobs/predict.py RUN PAIRS --output FOLDER [the flags of `transnets score`]"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # a job does not have the checkout on its path

from transnets.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
