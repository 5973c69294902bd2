"""The entry point, apart from the functions that worker processes must be able to import."""

from bench.gpu.compare import main

raise SystemExit(main())
