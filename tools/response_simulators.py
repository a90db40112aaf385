"""Simulated participants whose response and learning rules share no code with risklearn's models.

Only the tasks themselves are risklearn's. A response rule takes a random generator, the slider's position,
the intended position and the slider's length, and returns the response. In a participant's specification, the
key `hand` holds the response rule or its name.
"""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from experiment.core.run_spec import build_run_spec
from experiment.core.task import Task
from params.protocol import load_protocol

PORTFOLIO, ROBOT = load_protocol("portfolio"), load_protocol("robot")


class InattentiveResponseRule:
    """Leaves the slider unmoved on a quarter of the trials, in spells of about eight."""

    is_inattentive = False

    def __call__(self, rng, slider, intended, length):
        self.is_inattentive = rng.random() < (0.875 if self.is_inattentive else 0.042)
        return slider if self.is_inattentive else intended


RESPONSE_RULES = {
    "free": lambda rng, slider, intended, length: intended,
    "idle half the time": lambda rng, slider, intended, length: slider if rng.random() < 0.5 else intended,
    "ignores small gaps": lambda rng, slider, intended, length: (
        slider if abs(intended - slider) < 0.15 * length else intended
    ),
    "goes half way": lambda rng, slider, intended, length: (slider + intended) / 2,
    "goes some of the way": lambda rng, slider, intended, length: (
        slider + rng.uniform(0.2, 1) * (intended - slider)
    ),
    "few presses": lambda rng, slider, intended, length: (
        slider + min(max(intended - slider, -length / 6), length / 6)
    ),
    "slips": lambda rng, slider, intended, length: (
        slider + rng.choice([-1, 1]) * length * rng.random() if rng.random() < 0.1 else intended
    ),
    "dozes": InattentiveResponseRule,
}

# Keyword arguments of `SimulatedResponder`.
READOUT_STYLES = {
    "gain 0.7": {"gain": 0.7},
    "gain 0.85": {"gain": 0.85},
    "gain 1.3": {"gain": 1.3},
    "bias 0.2": {"bias": 0.2},
    "bias -0.2": {"bias": -0.2},
    "autocorrelation 0.4": {"autocorrelation": 0.4},
    "autocorrelation 0.7": {"autocorrelation": 0.7},
    "gain, bias, autocorrelation": {"gain": 0.8, "bias": 0.15, "autocorrelation": 0.5},
    "gain, bias, half way": {"gain": 0.8, "bias": -0.15, "hand": "goes half way"},
    "gain, autocorrelation, idle": {"gain": 1.2, "autocorrelation": 0.5, "hand": "idle half the time"},
}
STYLES = {name: {"hand": name} for name in RESPONSE_RULES} | READOUT_STYLES


class DelayedResponseRule:
    """Responds with the previous trial's intention on half of the trials."""

    previous = None

    def __call__(self, rng, slider, intended, length):
        previous, self.previous = self.previous, intended
        return previous if previous is not None and rng.random() < 0.5 else intended


class FatiguedResponseRule:
    """Shrinks responses toward 0.5 more and more, by half after 250 trials."""

    trial_count = 0

    def __call__(self, rng, slider, intended, length):
        self.trial_count += 1
        return 0.5 + (intended - 0.5) / (1 + self.trial_count / 250)


# The response model has no term for these. They test the predictive checks.
UNMODELED_STYLES = {
    "delayed": {"hand": DelayedResponseRule},
    "fatigued": {"hand": FatiguedResponseRule},
    "rounds to sixths": {
        "hand": lambda rng, slider, intended, length: round(6 * intended / length) * length / 6
    },
    "avoids the outer sixths": {
        "hand": lambda rng, slider, intended, length: min(max(intended, 0.5 - length / 3), 0.5 + length / 3)
    },
}


class SimulatedResponder:
    """Turns a belief into a response, through a linear readout, autocorrelated noise and a response rule."""

    def __init__(self, response_rule, noise, seed, gain=1, bias=0, autocorrelation=0):
        self.gain, self.bias, self.autocorrelation, self.error = gain, bias, autocorrelation, 0.0
        self.response_rule = RESPONSE_RULES.get(response_rule, response_rule)
        self.response_rule = (
            self.response_rule() if isinstance(self.response_rule, type) else self.response_rule
        )
        self.noise, self.rng = noise, np.random.default_rng(seed)

    def submit_response(self, task, belief):
        low, high = task.protocol.response_range
        # `noise` is the stationary SD, and the process advances on every trial, whatever the response.
        innovation = self.noise * math.sqrt(1 - self.autocorrelation**2) * self.rng.normal()
        self.error = self.autocorrelation * self.error + innovation
        target = min(max(belief, low), high)
        intended = target + (self.gain - 1) * (target - (low + high) / 2) + self.bias + self.error
        return task.submit_response(self.response_rule(self.rng, task.response, intended, high - low))


def iter_run_tasks(protocol, number, seed):
    for run in range(1, protocol.run_count + 1):
        spec = build_run_spec(protocol, f"{number:03}", "emulate", run, simulated=True, seed=seed)
        yield Task.for_task(protocol.task)(protocol, spec)


def iter_portfolio_trials(participant, number, seed, alpha_value=0.08, alpha_risk=0.25, protocol=PORTFOLIO):
    """Yield the trial rows of a participant who tracks the means, variances and covariance."""
    for task in iter_run_tasks(protocol, number, seed):
        observed_rows = [task.submit_response(0) for _ in range(protocol.observe_trials)]
        yield from observed_rows
        outputs = np.array([[row["sun"], row["wind"]] for row in observed_rows])
        (sun, wind), ((sun_variance, covariance), (_, wind_variance)) = (
            outputs.mean(0).tolist(),
            np.cov(outputs.T, ddof=0).tolist(),
        )
        for _ in range(protocol.trials):
            sun_weight = (wind_variance - covariance) / (sun_variance + wind_variance - 2 * covariance)
            yield (row := participant.submit_response(task, sun_weight))
            sun_error, wind_error = row["sun"] - sun, row["wind"] - wind
            sun, wind = sun + alpha_value * sun_error, wind + alpha_value * wind_error
            sun_variance += alpha_risk * (sun_error * sun_error - sun_variance)
            wind_variance += alpha_risk * (wind_error * wind_error - wind_variance)
            covariance += alpha_risk * (sun_error * wind_error - covariance)


def iter_robot_trials(
    participant, number, seed, a=0.55, f=0.59, s=1.29, theta=0.002, protocol=ROBOT, a_shifts=None
):
    """Yield the trial rows of a contrarian learner, whose rate stays `a` if `s` is 0.

    `a_shifts` adds to `a` by treatment.
    """
    treatment = None
    for task in iter_run_tasks(protocol, number, seed):
        if task.spec.treatment != treatment:
            treatment, error_variance, error_covariance = task.spec.treatment, 1.0, 0.0
        baseline = a + (a_shifts or {}).get(treatment, 0)
        position = previous_error = 0.0
        is_large_error = False
        for _ in range(protocol.trials):
            error = task.stimulus["target"] - position
            error_covariance += theta * (error * previous_error - error_covariance) * is_large_error
            error_variance += theta * (error * error - error_variance)
            is_large_error, previous_error = abs(error) > f * math.sqrt(error_variance), error
            adjustment = s * error_covariance / error_variance * abs(error) / math.sqrt(error_variance)
            rate = min(max(baseline + adjustment * is_large_error, 0), 1)
            position += rate * error
            yield participant.submit_response(task, rate)


def iter_reduced_bayes_trials(
    participant, number, seed, hazard, drift, sensitivity, protocol=ROBOT, sensitivity_shifts=None
):
    """Yield the trial rows of a robot learner who averages over outlier and regular trials.

    `sensitivity_shifts` adds to `sensitivity` by treatment.
    """
    noise_variance = protocol.gaussian_sd**2
    for task in iter_run_tasks(protocol, number, seed):
        belief, variance = 0.0, noise_variance
        exponent = sensitivity + (sensitivity_shifts or {}).get(task.spec.treatment, 0)
        for _ in range(protocol.trials):
            target, kalman_gain = task.stimulus["target"], variance / (variance + noise_variance)
            density = NormalDist(belief, math.sqrt(variance + noise_variance)).pdf(target)
            outlier_weight = hazard / math.tau**exponent
            p_outlier = outlier_weight / (outlier_weight + (1 - hazard) * density**exponent)
            # Each hypothesis has a probability, a learning rate and a posterior variance.
            hypotheses = (
                (
                    p_outlier,
                    *((1, noise_variance) if task.spec.treatment == "fundamental" else (0, variance)),
                ),
                (1 - p_outlier, kalman_gain, (1 - kalman_gain) * variance),
            )
            error, mean_rate = target - belief, sum(p * rate for p, rate, _ in hypotheses)
            variance = drift**2 + sum(
                p * (v + ((rate - mean_rate) * error) ** 2) for p, rate, v in hypotheses
            )
            belief += mean_rate * error
            yield participant.submit_response(task, mean_rate)


def simulate_participants(task, specifications, seed=0):
    """Simulate a visit for each dict of `number`, `visit`, response settings and learning parameters.

    A robot participant follows `reduced_bayes` if the dict has a `hazard`, and otherwise `contrarian`.
    """
    iter_trials, default_noise = (
        (iter_portfolio_trials, 0.34)
        if task == "portfolio"
        else (iter_reduced_bayes_trials if "hazard" in specifications[0] else iter_robot_trials, 0.3)
    )
    tables = []
    for index, specification in enumerate(specifications, 1):
        settings = dict(specification)
        number, visit = settings.pop("number", index), settings.pop("visit", 1)
        readout = {
            name: settings.pop(name) for name in ("gain", "bias", "autocorrelation") if name in settings
        }
        participant = SimulatedResponder(
            settings.pop("hand", "free"),
            settings.pop("noise", default_noise),
            [seed, number, visit],
            **readout,
        )
        table = pd.DataFrame(iter_trials(participant, number, 100 * seed + visit, **settings))
        table.insert(0, "participant", f"sub-{number:03}")
        table.insert(1, "visit", visit)
        tables.append(table)
    trials = pd.concat(tables, ignore_index=True).assign(mode="simulated")
    trials.attrs["protocol"] = specifications[0].get("protocol", load_protocol(task)).model_dump_json()
    return trials


# Short runs, with half the usual noise, keep repeated hierarchical fits affordable.
SHORT_PORTFOLIO = load_protocol("portfolio", settings=["trials=30"])
SHORT_ROBOT = load_protocol("robot", settings=["trials=60", "runs_per_treatment=1"])
TREATMENT_DEFICIT, SENSITIVITY_DEFICIT = -0.1, -0.6
# Effects on `alpha_risk`. The symptom's two slopes have opposite signs, so a single slope fits neither.
CROSSOVER_EFFECTS = {
    "drug[active - placebo]": 0.06,
    "symptom (within)": -0.006,
    "symptom (between)": 0.004,
    "visit[2 - 1]": 0,
}


def simulate_treatment_deficit(seed, participant_count, protocol=SHORT_ROBOT):
    """Simulate constant-rate learners. Patients idle more, and have a lower rate in Transitory only."""
    patient = {"a_shifts": {"transitory": TREATMENT_DEFICIT}, "hand": "idle half the time"}
    rates = np.random.default_rng(seed).normal(0.6, 0.04, participant_count)
    specifications = [
        {"a": rate, "s": 0, "noise": 0.15, "protocol": protocol} | (patient if index % 2 else {})
        for index, rate in enumerate(rates)
    ]
    return add_alternating_groups(simulate_participants("robot", specifications, seed))


def simulate_sensitivity_deficit(seed, participant_count, **settings):
    """Simulate `reduced_bayes`. Patients have a gain of 0.7, and a lower sensitivity in Transitory only."""
    patient = {"sensitivity_shifts": {"transitory": SENSITIVITY_DEFICIT}, "gain": 0.7}
    values = np.random.default_rng(seed).uniform((0.1, 0.2, 0.8), (0.2, 0.3, 1.2), (participant_count, 3))
    specifications = [
        dict(zip(("hazard", "drift", "sensitivity"), row, strict=True), **settings)
        | (patient if index % 2 else {})
        for index, row in enumerate(values)
    ]
    return add_alternating_groups(simulate_participants("robot", specifications, seed))


def add_alternating_groups(trials):
    """Add the column `group`, in which every second participant is a patient."""
    trials["group"] = np.where(pd.factorize(trials["participant"])[0] % 2, "patient", "control")
    return trials


def simulate_crossover(seed, participant_count, protocol=SHORT_PORTFOLIO):
    """Return trials and a visits table with `CROSSOVER_EFFECTS`. The drug also lowers the response gain."""
    rng = np.random.default_rng(seed)
    number, visit = np.repeat(np.arange(participant_count) + 1, 2), np.tile([1, 2], participant_count)
    is_active = (number + visit) % 2 == 0
    symptom = rng.normal(20, 6, participant_count).repeat(2) + rng.normal(0, 5, len(visit))
    mean_symptom = symptom.reshape(-1, 2).mean(axis=1).repeat(2)
    columns = np.column_stack([is_active, symptom - mean_symptom, mean_symptom - 20, visit == 2])
    rates = 0.25 + columns @ list(CROSSOVER_EFFECTS.values())
    rates += rng.normal(0, 0.04, participant_count).repeat(2) + rng.normal(0, 0.015, len(visit))
    specifications = pd.DataFrame(
        {"number": number, "visit": visit, "alpha_risk": rates, "gain": np.where(is_active, 0.85, 1)}
    )
    settings = {"protocol": protocol, "noise": 0.15}
    trials = simulate_participants(
        "portfolio", [specification | settings for specification in specifications.to_dict("records")], seed
    )
    visits = trials[["participant", "visit"]].drop_duplicates()
    return trials, visits.assign(drug=np.where(is_active, "active", "placebo"), symptom=symptom)
