"""ray job submit -- python rayjobs/update.py [the flags of `transnets update`]"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # a job does not have the checkout on its path

from transnets.cli import main

if __name__ == "__main__":
    sys.exit(main(["update", *sys.argv[1:]]))
