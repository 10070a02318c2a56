"""The velocity graph and its projection."""
