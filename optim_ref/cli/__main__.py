import sys

from optim_ref.cli import main

sys.exit(main())
