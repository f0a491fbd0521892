import sys

from transnets.cli import main

sys.exit(main())
