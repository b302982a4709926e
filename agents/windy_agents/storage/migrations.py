"""Convert the headers and arrays of earlier file formats to the current one."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import Learner
from windy_agents.values.network import Network

type Arrays = dict[str, np.ndarray]

FORMAT_1_RENAMES = frozendict({
    "progress": "tally.progress",
    "history.returns": "tally.returns",
    "history.lengths": "tally.lengths",
    "rng": "rng.word",
    "q": "learner.q.entries",
})  # fmt: skip
FORMAT_1_ROW_ALIGNMENT = 16  # a network's rows were padded to a multiple of this
FORMAT_2_MIN_TRACE = 1e-6
FORMAT_4_NEW_SUFFIXES = (".clipper.square_sum", ".clipper.weight_sum", ".q.residuals")


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Add what later formats added, with the values that reproduce the earlier behaviour. "format" is unchanged."""
    version, settings = header["format"], header["settings"]
    header.setdefault("origin_episode", 0)
    is_deep_sarsa = "layer_norm" in settings or (version == 1 and "hidden" in settings)
    if version == 1:
        needs = ["network"] if header["torch_network"] else []
        header |= {"module": "windy_agents", "origin": 0, "needs": needs, "attributes": {}}
    if version == 1 and is_deep_sarsa:
        settings |= {"layer_norm": False, "direct": 0, "shared": 0, "trace_decay": 0}
        settings["normalize"] = settings["normalize"] and "bounds"
    if version < 3 and is_deep_sarsa:
        settings["patience"] = 0
    if version < 4 and is_deep_sarsa:
        settings["td_error_clip"] = 0
        if "network" in header["needs"]:  # only [H, W, C] frames were scaled, whatever `normalize` was
            settings["normalize"] = bool(re.fullmatch(r"Box\(\d+, \d+, [1-4]\)", header["env"]["observations"]))
    return header


def migrate_arrays(header: dict[str, Any], stored: Arrays, initial: Arrays, learner: Learner) -> Arrays:
    """Return `stored` in the current format. `initial` and `learner` are those of a new agent with its settings."""
    if header["format"] == 1:
        stored = _migrate_format_1_arrays(stored, initial, header["settings"], learner)
    if header["format"] < 4:
        stored = {key: array for key, array in initial.items() if key.endswith(FORMAT_4_NEW_SUFFIXES)} | stored
        for key in stored.keys() & initial.keys():
            if stored[key].dtype == np.float16:  # a float16 module's arrays are now stored as float32
                stored[key] = stored[key].astype(initial[key].dtype)
    return stored


def _migrate_format_1_arrays(stored: Arrays, initial: Arrays, settings: dict[str, Any], learner: Learner) -> Arrays:
    arrays = initial | {FORMAT_1_RENAMES.get(key, key): array for key, array in stored.items()}
    pending_count = int(stored["credit.waiting"][0])
    if "credit.pairs" in stored:
        validate_range("credit.waiting", stored["credit.waiting"], 0, len(stored["credit.pairs"]))
    if "credit.rewards" in stored:  # n-step returns
        states, actions = stored["credit.pairs"][:pending_count].T
        return arrays | _fill_prefixes(
            initial,
            "learner",
            states=states,
            actions=actions,
            rewards=stored["credit.rewards"][:pending_count],
            times=np.array([0, pending_count]),
            newest_target=stored["credit.newest_target"],
        )
    if "credit.traces" in stored:  # they were stored before their decay, and are now stored after it
        traces = stored["credit.traces"][:pending_count] * (settings["gamma"] * settings["trace_decay"])
        is_active = traces >= FORMAT_2_MIN_TRACE
        rows, actions = stored["credit.pairs"][:pending_count][is_active].T
        prefixes = {"rows": rows, "actions": actions, "strengths": traces[is_active], "live": np.array([len(rows)])}
        return arrays | _fill_prefixes(initial, "learner.q.traces", **prefixes)
    if "hidden" in settings:
        network = {key.removeprefix("network."): array for key, array in stored.items() if key.startswith("network.")}
        if isinstance(learner.q, Network):
            network = _remove_padding(network, [learner.q.n_inputs, *settings["hidden"], learner.q.n_actions])
        else:
            prefix = "learner.q.module."
            network = _convert_torch_state(network, [key.removeprefix(prefix) for key in initial if prefix in key])
        return arrays | {f"learner.q.{key}": array for key, array in network.items()}
    if "q" not in stored:
        raise ValueError("it lacks the array q")
    return arrays


def _fill_prefixes(initial: Arrays, path: str, **prefixes: np.ndarray) -> Arrays:
    """Return copies of the `initial` arrays of the part at `path`, whose first entries are `prefixes`."""
    arrays = {}
    for key, prefix in prefixes.items():
        arrays[f"{path}.{key}"] = array = initial[f"{path}.{key}"].copy()
        array[: len(prefix)] = prefix
    return arrays


def _remove_padding(stored: Arrays, layer_sizes: list[int]) -> Arrays:
    """Convert the arrays of a built-in network of format 1."""

    def round_up(count: int) -> int:
        return count + -count % FORMAT_1_ROW_ALIGNMENT

    weight_indices, row_indices = [], []
    weight_offset = row_offset = 0
    for input_count, output_count in pairwise(layer_sizes):
        rows = np.arange(input_count + 1)
        weight_indices.append(weight_offset + np.add.outer(round_up(output_count) * rows, range(output_count)).ravel())
        row_indices.append(row_offset + rows)
        weight_offset += len(rows) * round_up(output_count)
        row_offset = round_up(row_offset + 2 + round_up(input_count)) - 1
    if len(stored["weights"]) != weight_offset:
        raise ValueError(f"network.weights must have {weight_offset} entries, got {len(stored['weights'])}")
    arrays = {key: stored[key][np.concatenate(weight_indices)] for key in ("weights", "mean", "square")}
    return arrays | {"updates": stored["updates"], "last_live": stored["last_live"][np.concatenate(row_indices)]}


def _convert_torch_state(stored: Arrays, state_dict_keys: list[str]) -> Arrays:
    """Convert the arrays of a torch module of format 1. Adam's moments were means, and are now decayed sums."""
    parameter_keys = [f"adam.{key}" for key in state_dict_keys if f"adam.{key}.step" in stored]
    return {f"module.{key}": stored[key] for key in state_dict_keys} | {
        "mean": 10 * np.concatenate([stored[f"{key}.exp_avg"].ravel() for key in parameter_keys]),
        "square": 1000 * np.concatenate([stored[f"{key}.exp_avg_sq"].ravel() for key in parameter_keys]),
        "updates": np.array([max(stored[f"{key}.step"] for key in parameter_keys)], np.int64),
    }
