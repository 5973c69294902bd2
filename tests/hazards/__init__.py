"""Programs that other compilers have got wrong, each with its right result."""
