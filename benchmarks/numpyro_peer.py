"""Sample the hierarchical `correlation` model with NumPyro. It shares no code with risklearn.

    python benchmarks/numpyro_peer.py TRIALS.npz DRAWS.npz

NUTS has its default settings, in single precision. `alpha_risk` and the reach, whose spread the data
determine well, have centered parameterizations, and the others non-centered ones. Compilation is not timed.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from jax.scipy.stats import norm
from numpyro.infer import MCMC, NUTS, init_to_median

CHAIN_COUNT, WARM_UP_COUNT, DRAW_COUNT, OBSERVE_COUNT = 4, 300, 300, 20


def transform_logit(logit, low, high, knee):
    """Map `logit` to [low, high], on a scale that is linear below `knee` and logarithmic above it."""
    return low + knee * jnp.expm1(jax.nn.sigmoid(logit) * np.log1p((high - low) / knee))


def define_model(runs, group_contrast):
    """Declare the priors and the likelihood.

    `runs` has the shape (participant, run, trial, 3): sun, wind and weight. `group_contrast` is -0.5 or 0.5.
    """
    mean = numpyro.sample("mean", dist.Normal(0, 1.5).expand([4]))
    effect = numpyro.sample("effect", dist.Normal(0, 1).expand([4]))
    logit_sd = numpyro.sample("logit_sd", dist.HalfNormal(1).expand([4]))

    def sample_pooled_logits(name, index, is_centered):
        group_means = mean[index] + group_contrast * effect[index]
        if is_centered:
            return numpyro.sample(name, dist.Normal(group_means, logit_sd[index]))
        return group_means + logit_sd[index] * numpyro.sample(name, dist.Normal().expand(group_means.shape))

    value, risk = sample_pooled_logits("value", 0, False), sample_pooled_logits("risk", 1, True)
    reach = 0.02 + 1.48 * jax.nn.sigmoid(sample_pooled_logits("reach", 2, True)[:, None])
    autocorrelation = -0.5 + 1.45 * jax.nn.sigmoid(sample_pooled_logits("autocorrelation", 3, False)[:, None])
    response_logits = numpyro.sample(
        "response_logits", dist.Logistic(0, 1).expand([6, len(group_contrast), 1])
    )
    alpha_value, alpha_risk = (transform_logit(logit, 0, 1, 0.5)[:, None] for logit in (value, risk))
    noise = transform_logit(response_logits[0], 3 / 400, 3, 3 / 400)
    stay = 0.999 * jax.nn.sigmoid(response_logits[1])
    tolerance = transform_logit(response_logits[2], 0.06, 30, 0.06)
    lapse = transform_logit(response_logits[3], 1e-4, 0.5, 0.01)
    target_mean = -1 + 3 * jax.nn.sigmoid(response_logits[4])
    target_sd = 0.6 * transform_logit(response_logits[5], 0.1, 2.5, 1)

    def update_beliefs(state, outputs):
        (v1, v2, h1, h2, cov), (sun, wind) = state, outputs
        a, b = sun - v1, wind - v2
        moments = (old + alpha_risk * (new - old) for old, new in ((h1, a * a), (h2, b * b), (cov, a * b)))
        return (v1 + alpha_value * a, v2 + alpha_value * b, *moments), (h2 - cov) / (h1 + h2 - 2 * cov)

    sun, wind, responses = np.moveaxis(runs, (3, 2), (0, 1))
    observed_sun, observed_wind = sun[:OBSERVE_COUNT], wind[:OBSERVE_COUNT]
    a, b = observed_sun - observed_sun.mean(0), observed_wind - observed_wind.mean(0)
    initial_state = tuple(values.mean(0) for values in (observed_sun, observed_wind, a * a, b * b, a * b))
    _, weights = jax.lax.scan(update_beliefs, initial_state, (sun[OBSERVE_COUNT:], wind[OBSERVE_COUNT:]))
    weights = jnp.clip(weights, -1, 2)
    responses = responses[OBSERVE_COUNT:]
    start = np.concatenate([np.full_like(responses[:1], 0.5), responses[:-1]])
    weight_mean, weight_sd = (moment(weights, (0, 2), keepdims=True) for moment in (jnp.mean, jnp.std))
    distances = target_mean + target_sd * (weights - weight_mean) / weight_sd - start

    def score_trial(previous_noise, trial):
        distance, slider_start, response = trial
        stay_probability = stay / (1 + (2**0.25 - 1) * (distance / tolerance) ** 2) ** 4
        residual = response - slider_start - reach * distance - autocorrelation * previous_noise
        upper = jnp.where(response > 1.95, 10, (residual + 0.05) / noise)
        lower = jnp.where(response < -0.95, -10, (residual - 0.05) / noise)
        move_probability = (1 - stay_probability) * (1 - lapse)
        probability = (
            stay_probability * (jnp.abs(response - slider_start) < 0.05) + (1 - stay_probability) * lapse / 31
        )
        probability += move_probability * (ndtr(upper) - ndtr(lower))
        innovation = noise * move_probability * (norm.pdf(lower) - norm.pdf(upper)) / probability
        return autocorrelation * previous_noise + innovation, probability

    initial_noise = jnp.zeros(responses.shape[1:])
    _, probabilities = jax.lax.scan(score_trial, initial_noise, (distances, start, responses))
    numpyro.factor("responses", jnp.log(probabilities).sum())


if __name__ == "__main__":
    data = {name: values.astype(np.float32) for name, values in np.load(sys.argv[1]).items()}
    kernel = NUTS(lambda: define_model(**data), init_strategy=init_to_median)
    sampler = MCMC(kernel, num_warmup=WARM_UP_COUNT, num_samples=DRAW_COUNT, progress_bar=False)
    chains, seconds = [], []
    for chain in range(CHAIN_COUNT):
        start_time = time.process_time()
        sampler.run(jax.random.key(chain))
        chains.append(jax.tree.map(np.asarray, sampler.get_samples()))
        seconds.append(time.process_time() - start_time)
    for _ in range(2):  # a run of two steps measures the compilation time
        start_time = time.process_time()
        short_sampler = MCMC(kernel, num_warmup=1, num_samples=1, progress_bar=False)
        short_sampler.run(jax.random.key(0))
        jax.block_until_ready(short_sampler.get_samples())
    compile_seconds = time.process_time() - start_time
    draws = {name: np.array([chain[name] for chain in chains]) for name in chains[0]}
    np.savez(sys.argv[2], seconds=CHAIN_COUNT * (np.mean(seconds[1:]) - compile_seconds), **draws)
