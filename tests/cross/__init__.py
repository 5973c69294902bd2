"""Other processors and systems, under emulators. `make test-ports` runs these."""
