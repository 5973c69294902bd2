"""Seeded random StableHLO programs over every primitive, element type and kind of control flow."""
