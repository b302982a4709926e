"""One interface to every form of policy: arrays, dicts, functions, torch modules and objects with `predict`."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from windy_grid_gym import validation
from windy_grid_gym.evaluation import policy_outputs, table_readers, torch_adapters
from windy_grid_gym.evaluation.policy_outputs import NO_OUTPUT, stack_observations
from windy_grid_gym.evaluation.predict_adapter import Predictor
from windy_grid_gym.solvers.solution import Solution

CHECKED_KEY_COUNT = 100


class PolicyReader:
    """Reads the `policy` or the `q` of `evaluate`, by observation.

    Attributes:
        source: Whichever of the two was passed.
        actions: The valid actions; empty unless the action space is Discrete.
        array: The source as an array, if it is one or a `Solution`.
        predictor: Set if actions come from `predict`.
        is_pure: Whether its type guarantees that equal observations give equal outputs.
        requires_masks: Whether it needs action masks.
        uses_masks: Whether it uses action masks if the env has them.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        policy: Any,
        q: Any,
        deterministic: bool,
        use_action_mask: bool,
    ) -> None:
        if (policy is None) == (q is None):
            raise TypeError(f"pass either a policy or action values as q=, got {'neither' if q is None else 'both'}")
        if isinstance(policy, type):
            raise TypeError(f"policy must be a trained agent, got the class {policy.__name__}")
        self.source, self.is_q = (policy, False) if q is None else (q, True)
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = table_readers.get_index_ranges(action_space)[0] if self.is_discrete else range(0)
        self.deterministic = validation.validate_bool("deterministic", deterministic)
        self.requires_masks = validation.validate_bool("use_action_mask", use_action_mask)
        self.uses_masks = self.requires_masks = self.requires_masks or getattr(self.source, "use_action_mask", False)
        self.array: np.ndarray | None = None
        self.predictor: Predictor | None = None
        self.is_pure = True
        if hasattr(policy, "predict"):
            self._read = self._create_model_reader(policy)
        elif self.requires_masks and not self.is_q:
            raise ValueError(f"use_action_mask=True needs q= or an object with predict(), got {type(policy).__name__}")
        else:
            self._read = self._create_reader(getattr(q, "q_net", self.source))

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)

    @property
    def is_array_by_observation(self) -> bool:
        """Whether `array` has an axis for each integer of an observation."""
        shape = table_readers.get_index_shape(self.observation_space)
        shapes = [(*shape, len(self.actions)), None if self.is_q else shape]
        return bool(shape) and self.array is not None and self.array.shape in shapes

    def read_outputs(self, observations: Sequence[Any], action_masks: Any = None, **keywords: Any) -> np.ndarray:
        """Return the raw actions, probabilities or action values. `keywords` are for `predict`."""
        if action_masks is not None and not self.is_q:
            keywords["action_masks"] = action_masks
        return (self.predictor or self._read)(observations, **keywords)

    def convert_outputs(
        self, outputs: np.ndarray, action_masks: Any, is_used: np.ndarray, describe_row: Callable[[int], str]
    ) -> np.ndarray:
        """Return the action indices or the probabilities that `outputs` stand for."""
        if self.is_q:
            return policy_outputs.convert_action_values(
                outputs, self.deterministic, action_masks, is_used, describe_row
            )
        assert isinstance(self.action_space, spaces.Discrete)
        return policy_outputs.convert_policy_outputs(outputs, self.action_space, is_used, describe_row)

    def read_step(self, observations: Sequence[Any], is_episode_start: bool, action_masks: Any = None) -> np.ndarray:
        """Return the action indices or probabilities at one step of parallel episodes; other actions as they are."""
        keywords = {}
        if self.predictor:
            keywords["state"] = None if is_episode_start else self.predictor.state
            keywords["episode_start"] = np.full(len(observations), is_episode_start)
        outputs = self.read_outputs(observations, action_masks, **keywords)
        if not self.is_discrete:
            return outputs
        if outputs.shape == (1,) and outputs.dtype.kind == "i" and outputs.item() in self.actions:
            return outputs - self.actions.start  # the full validation would cost more than the env's step
        is_used = np.ones(len(outputs), bool)
        return self.convert_outputs(outputs, action_masks, is_used, lambda row: f"observation {observations[row]!r}")

    def expand_to_probabilities(self, action: np.ndarray) -> np.ndarray:
        return np.where(action == NO_OUTPUT, NO_OUTPUT, np.equal(self.actions, action))

    def _create_model_reader(self, model: Any) -> Callable[..., np.ndarray]:
        predictor = Predictor(model, self.deterministic, self.action_space.shape or ())
        if "action_masks" in predictor.keywords:
            # Our agents always have the parameter, and say whether they need it.
            self.uses_masks = self.requires_masks or not hasattr(model, "use_action_mask")
        elif self.requires_masks:
            raise ValueError(f"use_action_mask=True needs predict(action_masks=), which {type(model).__name__} lacks")
        is_recurrent = getattr(model, "recurrent", False)
        compute_probabilities = None if is_recurrent else getattr(model, "action_probabilities", None)
        self.is_pure = compute_probabilities is not None
        if not (self.is_pure or is_recurrent or self.uses_masks):
            compute_probabilities = torch_adapters.find_probability_function(model)
        if compute_probabilities and self.is_discrete and not self.deterministic:
            self.is_pure = True
            return lambda observations, **keywords: compute_probabilities(stack_observations(observations), **keywords)
        self.predictor = predictor
        return predictor

    def _create_reader(self, source: Any) -> Callable[..., np.ndarray]:
        if not self.is_discrete:
            if self.is_q or not callable(source) or torch_adapters.is_module(source):
                raise TypeError(
                    f"on the action space {self.action_space}, policy must be a function or have predict(), "
                    f"got {'q=' if self.is_q else type(source).__name__}"
                )
            return lambda observations: np.array([source(observation) for observation in observations])
        if self.is_q and hasattr(source, "action_values"):
            return lambda observations: source.action_values(stack_observations(observations))
        if torch_adapters.is_module(source):
            return torch_adapters.ModuleReader(
                source, self.observation_space, self.actions, self.is_q, self.deterministic
            )
        if isinstance(source, Mapping):
            return partial(self._apply_function, self._create_dict_lookup(source))
        if callable(source):
            self.is_pure = False
            return partial(self._apply_function, source)
        if isinstance(source, Solution):
            source = source.q if self.is_q else source.policy
        self.array = policy_outputs.convert_to_numpy(source)
        if self.array.ndim == 0:
            expected = "q must be" if self.is_q else "policy must be an object with predict(),"
            raise TypeError(f"{expected} an array, a dict, a function or a torch module, got {reprlib.repr(source)}")
        return partial(self._apply_function, table_readers.create_array_lookup(self.array, self.observation_space))

    def _create_dict_lookup(self, table: Mapping[Any, Any]) -> Callable[[Any], Any]:
        """A defaultdict gives its default and does not grow. A plain dict's missing action values are 0."""
        has_pair_keys = self.is_q and bool(table) and table_readers.has_scalar_values(table)
        for key in islice(table, CHECKED_KEY_COUNT):
            is_pair = isinstance(key, tuple) and len(key) == 2 and key[1] in self.actions
            if (has_pair_keys and not is_pair) or not _is_key(key[0] if has_pair_keys else key, self.observation_space):
                expected = "(observation, action) pairs" if has_pair_keys else "observations"
                raise ValueError(f"the dict's keys must be {expected} of {self.observation_space}, got {key!r}")
        get_action_values = table_readers.DictLookup(table, self.actions)
        create_default = getattr(table, "default_factory", None) or (dict if self.is_q else lambda: None)

        def get_entry(observation: Any) -> Any:
            entry = (
                get_action_values(observation) if self.is_q else table.get(table_readers.convert_to_key(observation))
            )
            entry = create_default() if entry is None else entry
            return {} if self.is_q and not table and np.isscalar(entry) else entry  # an empty defaultdict of pairs

        return get_entry

    def _apply_function(self, function: Callable[[Any], Any], observations: Sequence[Any]) -> np.ndarray:
        """`function` may return None or raise KeyError for an observation that the policy never reaches."""
        outputs = [np.array(NO_OUTPUT)] * len(observations)
        for index, observation in enumerate(observations):
            with suppress(KeyError):
                if (output := function(policy_outputs.convert_scalar(observation))) is not None:
                    outputs[index] = policy_outputs.parse_output(output, self.actions, self.is_q)
        if not self.is_q and all(output.ndim == 0 for output in outputs):
            return np.array(outputs)
        return np.array([output if output.ndim else self.expand_to_probabilities(output) for output in outputs])


def _is_key(key: object, space: spaces.Space) -> bool:
    """Whether `key` has the form that `convert_to_key` gives the observations of `space`."""
    if isinstance(space, spaces.Discrete):
        return isinstance(key, int | np.integer) and space.start <= key < space.start + space.n
    if isinstance(space, spaces.Dict):
        return isinstance(key, frozendict) and set(key) == set(space) and all(_is_key(key[n], space[n]) for n in key)
    if isinstance(space, spaces.Tuple):
        return isinstance(key, tuple) and len(key) == len(space) and all(map(_is_key, key, space, strict=True))
    if space.shape == ():
        return isinstance(key, int | float | np.number)
    return isinstance(key, tuple) and (space.shape is None or len(key) == np.prod(space.shape))
