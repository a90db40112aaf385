"""The definition of a learning model: `start` and `step` functions in plain Python that numba can compile."""

import math
import pickle
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from params.errors import InputError

# A model receives these as Python objects when it is interpreted, and as records when it is compiled.
Params = Any  # an attribute for each parameter
Run = Any  # the attributes from `series.build_run_attributes`
State = Any  # the return value of `start`; a tuple of floats is fastest
Step = tuple[State, float, tuple[float, ...]]  # the next state, the predicted response, the latent variables


class Outcome(NamedTuple):
    """A portfolio trial. The participant sets the weight before the outcome is shown."""

    sun: float
    wind: float
    previous_response: float  # the participant's, which is the slider's start position


class Move(NamedTuple):
    """A robot trial."""

    target: float
    error: float  # the target minus the position of the model's robot
    first: bool  # whether it is the first trial of its run
    previous_response: float  # the participant's, which is the slider's start position
    participant_error: float  # the target minus the position of the participant's robot


def clip(value: float, low: float, high: float) -> float:
    """Limit `value` to the range from `low` to `high`. NaN propagates, so a model's errors are visible."""
    value = low if value < low else value
    return high if value > high else value


def start_stateless(params: Params, run: Run, observed: Any) -> State:
    """Return a placeholder state, for a model that does not learn."""
    return (0.0,)


def build_model_code_error(location: object, error: Exception) -> InputError:
    """Wrap an exception from a model's code in an `InputError` that starts with `location`."""
    return InputError(f"{location}: {type(error).__name__}: {error}. See docs/how-to/own-model.md.")


@dataclass(frozen=True)
class Parameter:
    """A free parameter of a model.

    Parameters
    ----------
    name : str
        In lower case. `start` and `step` read it as an attribute of `params`.
    low, high : float
        The bounds of the search.
    default : float
        The value in a replay or a simulation that does not set it.
    typical : tuple of float, optional
        The range from which simulated participants are drawn. The default is the bounds.
    log_above : float, optional
        The search scale is logarithmic from about this distance above `low`. By default it is linear.

    Examples
    --------
    >>> import risklearn
    >>> risklearn.Parameter("alpha", low=0, high=1, default=0.5).allows(1.5)
    False
    """

    name: str
    low: float
    high: float
    default: float
    typical: tuple[float, float] | None = None
    log_above: float | None = None

    def __post_init__(self) -> None:
        values = (self.default, *(self.typical or ()))
        if not (-math.inf < self.low < self.high < math.inf and all(map(self.allows, values))):
            raise ValueError(
                f"`{self.name}` needs finite bounds around its default and its typical range, but has "
                f"low={self.low}, high={self.high}, default={self.default} and typical={self.typical}"
            )
        if self.log_above is not None and self.log_above <= 0:
            raise ValueError(f"`log_above` of `{self.name}` must be positive, but is {self.log_above}")

    def allows(self, value: float) -> bool:
        """Return whether `value` lies within the bounds."""
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Model:
    """A learning model, defined by a `start` and a `step` function.

    Parameters
    ----------
    name : str
        In lower case, and not that of a built-in model.
    task : str
        `"portfolio"` or `"robot"`.
    start : callable
        `start(params, run, observed)` returns the state. It is called for each portfolio run, and for each
        robot treatment.
    step : callable
        `step(state, params, run, trial)` returns the next state, the predicted response, and a tuple with a
        float for each latent variable.
    parameters : tuple of Parameter
        The free parameters.
    latents : tuple of str
        The names of the latent variables.
    summary : str
        One sentence for the report.
    smooth : bool
        False if a threshold makes the predictions discontinuous, which needs a larger search budget.
    products : tuple of (str, str)
        Pairs of parameters that trade off. Fits also report each pair's product, as `FIRST_SECOND`.

    Examples
    --------
    >>> import risklearn
    >>> half = risklearn.Model(
    ...     "half", "robot", lambda params, run, observed: (0.0,), lambda state, *_: (state, 0.5, ())
    ... )
    >>> set(risklearn.replay(risklearn.simulate("robot"), half)["predicted"])
    {0.5}
    """

    name: str
    task: str
    start: Callable[..., State]
    step: Callable[..., Step]
    parameters: tuple[Parameter, ...] = ()
    latents: tuple[str, ...] = ()
    summary: str = ""
    smooth: bool = True
    guesses: bool = False  # its responses are uniformly random
    needs: tuple[str, ...] = ()  # the columns that it requires besides the stimuli
    file: Path | None = None  # the file from which a custom model was loaded
    products: tuple[tuple[str, str], ...] = ()
    branch_free: bool = False  # `start` and `step` also accept SIMD vectors: see `vector_loop`
    # Set by `ModelingSpec`.
    is_built_in: bool = field(default=False, init=False, repr=False, compare=False)
    # Set by `restore_model`.
    snapshot: bytes = field(default=b"", init=False, repr=False, compare=False)
    load_id: str = field(default="", init=False, repr=False)

    @property
    def fingerprint(self) -> str | bytes:
        """The model's part of a cache key: equal for two models only if all code and constants are."""
        return self.name if self.is_built_in else (self.snapshot or copy_model_by_value(self).snapshot)

    @property
    def label(self) -> str:
        """The identifier in messages and records: the path of the model's file, or else its name."""
        return str(self.file or self.name)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the free parameters."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def reported_names(self) -> tuple[str, ...]:
        """The names of the free parameters, followed by those of the `products`."""
        return (*self.parameter_names, *("_".join(pair) for pair in self.products))

    @property
    def factor_names(self) -> frozenset[str]:
        """The parameters in `products`, which responses do not identify separately."""
        return frozenset(name for pair in self.products for name in pair)

    def append_parameter_products(self, values: np.ndarray) -> np.ndarray:
        """Append the `products` to parameter `values` along the last axis, as in `reported_names`."""
        index_pairs = [[self.parameter_names.index(name) for name in pair] for pair in self.products]
        return np.concatenate(
            [values, *(values[..., pair].prod(-1, keepdims=True) for pair in index_pairs)], -1
        )

    def resolve_params(self, overrides: Mapping[str, Any] | None = None) -> dict[str, float]:
        """Return the default of every parameter, in order, updated with the validated `overrides`."""
        parameters = {parameter.name: parameter for parameter in self.parameters}
        values = {name: float(parameter.default) for name, parameter in parameters.items()}
        for name, value in ({} if overrides is None else overrides).items():
            if name not in parameters:
                choices = f"Its parameters are: {', '.join(parameters)}." if parameters else "It has none."
                raise InputError(f"`{name}`: the model {self.name} has no such parameter. {choices}")
            if isinstance(value, str | bool | list) or not parameters[name].allows(value):
                raise InputError(
                    f"Parameter `{name}` is {value}; it must be a number from {parameters[name].low:g} to "
                    f"{parameters[name].high:g}, written with a decimal point."
                )
            values[name] = float(value)
        return values

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return (
            (restore_model, (self.snapshot, self.load_id))
            if self.snapshot
            else super().__reduce_ex__(protocol)
        )


def copy_model_by_value(model: Model) -> Model:
    """Deep-copy a custom model with its helpers and constants, so that later edits do not change the copy."""
    # These imports are slow, and only custom models need them.
    from analysis.models.snapshot import pickle_by_value
    from analysis.parallel.sources import find_imported_user_modules

    arguments = {member.name: getattr(model, member.name) for member in fields(model) if member.init}
    arguments |= {name: tuple(arguments[name]) for name in ("parameters", "latents", "needs", "products")}
    try:
        return restore_model(
            pickle_by_value(arguments, find_imported_user_modules().values()), uuid.uuid4().hex
        )
    except Exception as error:
        raise InputError(
            f"{model.label}: the model uses an object that cannot be copied ({error}). "
            "Read any file into an array at the top of the model, and use that in `start` and `step`."
        ) from error


@lru_cache(maxsize=64)
def restore_model(snapshot: bytes, load_id: str) -> Model:
    """Unpickle a model from its `snapshot`. Each process builds, and so compiles, one copy per `load_id`."""
    model = Model(**pickle.loads(snapshot))
    vars(model).update(snapshot=snapshot, load_id=load_id)
    return model
