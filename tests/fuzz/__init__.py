"""The fuzzers: their targets in C, their seeds, and what they have found."""
