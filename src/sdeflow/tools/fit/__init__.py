"""Fitting the SDE to an AnnData."""
