import sys

from error_ledger.cli.main import main

sys.exit(main())
