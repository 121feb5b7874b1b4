import sys

from medkernels.cli import main

sys.exit(main())
