"""Kinetic rate estimation on an AnnData."""
