import sys

from webnn.cli import main

sys.exit(main())
