import sys

from latentcast_cli.main import main

sys.exit(main())
