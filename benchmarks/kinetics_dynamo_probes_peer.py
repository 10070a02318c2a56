"""Compare the moments and likelihoods of dynamo-release 1.5.3 with simulations, in Dynamo's environment."""

import numpy as np
from dynamo.estimation.tsc.estimation_kinetic import GoodnessOfFit
from dynamo.estimation.tsc.ODEs import Deterministic_NoSplicing, Moments_Nosplicing, Moments_NoSwitching
from dynamo.tools.utils import calc_norm_loglikelihood
from scipy.stats import norm

N_CELLS = 1_000_000
rng = np.random.default_rng(0)


def probe_chase_moment(beta=1.0, gamma=0.3, u0=2.0, s0=5.0):
    """Return ⟨us⟩ after a chase of one hour, from Dynamo and from exact sampling of every molecule's state."""
    unspliced, spliced = np.exp(-beta), beta * (np.exp(-gamma) - np.exp(-beta)) / (beta - gamma)
    final_states = rng.multinomial(rng.poisson(u0, N_CELLS), [unspliced, spliced, 1 - unspliced - spliced])
    s = final_states[:, 1] + rng.binomial(rng.poisson(s0, N_CELLS), np.exp(-gamma))
    initial, results = (
        np.array([u0, s0, u0 + u0**2, s0 + s0**2, u0 * s0]),
        {"simulated": np.mean(final_states[:, 0] * s)},
    )
    for method in ("matrix", "numerical"):
        model = Moments_NoSwitching(0, beta, gamma)
        model.integrate(np.array([0.0, 1.0]), initial, method)
        results[method] = model.x[-1, model.us]
    return results


def probe_pulse_moment(alpha=2.0, gamma=0.3):
    """Return the model's second moment after one hour, and three empirical ones. Both promoter states share α."""
    new = rng.poisson(alpha / gamma * (1 - np.exp(-gamma)), (N_CELLS // 30, 30))
    model = Moments_Nosplicing(1, 1, alpha, alpha, gamma)
    model.integrate(np.array([0.0, 1.0]))
    moments = {"n(n - 1)": new * (new - 1), "n²": new**2, "n² after smoothing": new.mean(1) ** 2}
    return {"model": model.x[-1, model.uu]} | {name: values.mean() for name, values in moments.items()}


def probe_slope_likelihood(slope=0.5, noise=0.2):
    x = rng.uniform(1, 5, 1000)
    y = slope * x + rng.normal(0, noise, len(x))
    return {"Dynamo": calc_norm_loglikelihood(x, y, slope), "true": norm.logpdf(y, slope * x, noise).sum()}


def probe_curve_likelihood(alpha=10.0, gamma=0.3):
    """Return Dynamo's `logLL` at two values of γ. A log-likelihood is highest at the true one."""
    hours = np.repeat([1.0, 2.0, 4.0], 1000)
    new, results = rng.poisson(alpha / gamma * (1 - np.exp(-gamma * hours))), {}
    for name, rate in {"true γ": gamma, "twice γ": 2 * gamma}.items():
        fit = GoodnessOfFit(Deterministic_NoSplicing(), (alpha, rate), np.zeros(1))
        fit.prepare_data(hours, new, normalize=False)
        results[name] = fit.calc_mean_squared_deviation()
    return results


if __name__ == "__main__":
    for probe in (probe_chase_moment, probe_pulse_moment, probe_slope_likelihood, probe_curve_likelihood):
        print(f"{probe.__name__}:", ", ".join(f"{name} {value:.4g}" for name, value in probe().items()))
