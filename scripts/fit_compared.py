"""Fit one of our models under the same wrapper as the other methods, so that their timings are comparable."""

import json
import os
import sys

import _library  # noqa: F401

from sdeflow import tl
from sdeflow.config.settings import FitSettings

settings = json.loads(os.environ["SDEFLOW_SETTINGS"])["fit_job"]
tl.estimate_velocity_file(sys.argv[1], sys.argv[2], FitSettings(**settings.pop("fit")), **settings)
