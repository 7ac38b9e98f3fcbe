"""`python -m proflaunch`."""

from proflaunch.cli.main import main

raise SystemExit(main())
