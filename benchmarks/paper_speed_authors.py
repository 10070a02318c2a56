"""Time the authors' sdevelo in its environment. Prints the seconds per update and, extrapolated, per fit."""

import argparse
import time

import anndata
import numpy as np
import sdevelo
import torch


def time_epochs(model: sdevelo.SDENN, epoch_count: int) -> float:
    """Return the seconds per epoch."""
    model.nIter = epoch_count
    start = time.perf_counter()
    model.core()
    if model.device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / epoch_count


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("moments", help="an .npz file with the arrays Mu and Ms")
parser.add_argument("epochs", type=int)
parser.add_argument("device", choices=["cpu", "cuda"])
args = parser.parse_args()

moments = dict(np.load(args.moments))
config = sdevelo.Config()
config.process, config.no_cuda, config.cuda_device = False, args.device == "cpu", 0
model = sdevelo.SDENN(config, anndata.AnnData(moments["Ms"], layers=moments))
if model.device.type != args.device:
    raise SystemExit(f"sdevelo selected device={model.device.type!r} instead of {args.device!r}.")
if args.device == "cuda":
    time_epochs(model, 1)  # excludes CUDA initialisation
epoch_seconds = time_epochs(model, args.epochs)
print(epoch_seconds / len(model.trainLoader), epoch_seconds * config.nEpochs)
