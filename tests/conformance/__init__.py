"""Runners for the published test suites."""
