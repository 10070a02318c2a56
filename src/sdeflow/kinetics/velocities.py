"""Per-cell velocities, from the fitted rates and the smoothed counts."""

import numpy as np
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.kinetics.closed_form import BASELINE_ALPHA
from sdeflow.kinetics.curves import compute_label_yield
from sdeflow.kinetics.gene_block import GeneBlock
from sdeflow.kinetics.rates import Rates


def compute_velocities(block: GeneBlock, rates: Rates, experiment_type: str) -> dict[str, NDArray]:
    """Return the (cells, genes) time derivative of every count layer that `experiment_type` identifies."""
    beta, gamma = (
        np.where(np.isinf(rate[0]), np.nan, rate[0]).astype(np.float32) for rate in (rates.beta, rates.gamma)
    )
    velocities = {}
    if block.has_splicing:
        splicing_flux = beta * block.smooth_layer(keys.UNSPLICED)
        velocities[keys.SPLICED] = splicing_flux - gamma * block.smooth_layer(keys.SPLICED)
    # Neither splicing counts nor a chase measure a cell's transcription rate.
    if experiment_type in ("conventional", "deg"):
        return velocities
    # Only the spliced fraction of the RNA decays.
    decay_rate = gamma / (1 + rates.ratio.astype(np.float32))
    decay_flux = decay_rate * block.smooth_layer(keys.TOTAL)
    alpha = _estimate_cell_alpha(block, rates, experiment_type, decay_flux)
    velocities |= {keys.TOTAL: alpha - decay_flux, keys.NEW: alpha - decay_rate * block.smooth_layer(keys.NEW)}
    if block.has_splicing:
        velocities[keys.UNSPLICED] = alpha - splicing_flux
    return velocities


def _estimate_cell_alpha(block: GeneBlock, rates: Rates, experiment_type: str, decay_flux: NDArray) -> NDArray:
    """Return every cell's α: its labelled RNA, divided by the yield of α = 1 in its labelling time."""
    if experiment_type == "mix_pulse_chase":
        return rates.alpha[0].astype(np.float32)
    cells, new = block.cells, block.smooth_layer(keys.NEW)
    time_indices = np.searchsorted(cells.times, cells.hours)
    yields = compute_label_yield(cells.times[:, None], rates.gamma[0], rates.ratio).astype(np.float32)
    if experiment_type == "mix_std_stm":
        # Unstimulated cells have one α throughout labelling. The others have the baseline α until stimulation.
        yields[0] = yields[-1]
        new = new - (rates.extra_columns[BASELINE_ALPHA].astype(np.float32) * (yields[-1] - yields))[time_indices]
    alpha = new / yields[time_indices]
    if experiment_type == "kin" and cells.times[0] == 0:
        # Unlabelled controls do not measure transcription, so their total velocity is set to 0.
        alpha[time_indices == 0] = decay_flux[time_indices == 0]
    return alpha
