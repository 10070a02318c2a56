"""Simulated data sets with their ground truth. `uns["sdeflow"]["simulated"]` marks them as simulated."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
