"""Check whether a requested experiment can share an output directory with a stored one, and merge their records."""

from typing import Any

from windy_agents.core.fingerprint import compute_digest
from windy_agents.experiments.config import describe_run_config

type Record = dict[str, Any]


def find_conflict(stored_configs: list[Record], requested_configs: list[Record]) -> str | None:
    """Explain why the runs of both cannot be reported together, or return None."""
    stored_by_label = {describe_run_config(config): config for config in stored_configs}
    stored_by_env = {config["env"]: config for config in stored_configs}
    if {config["base_env"] for config in stored_configs}.isdisjoint(config["base_env"] for config in requested_configs):
        return f"they are on {', '.join(stored_by_env)}"
    for config in requested_configs:
        label = describe_run_config(config)
        if label in stored_by_label and (keys := _list_differences(stored_by_label[label], config)):
            return f"{label} differs in {keys}"
        if keys := _list_differences(_get_experiment_fields(stored_configs[0]), _get_experiment_fields(config)):
            return f"they differ in {keys}"
        same_env_config = stored_by_env.get(config["env"], config)
        if keys := _list_differences(_get_problem_fields(same_env_config), _get_problem_fields(config)):
            return f"{config['env']} differs in {keys}"
    return None


def merge_records(stored_configs: list[Record], stored_seeds: list[int], requested_record: Record) -> Record:
    """Return an `ExperimentConfig.record` with the run configs and the seeds of both, grouped by env."""
    configs = list(
        {compute_digest(config): config for config in [*stored_configs, *requested_record["cells"]]}.values()
    )
    envs = list(dict.fromkeys(config["env"] for config in configs))
    seeds = list(dict.fromkeys([*stored_seeds, *requested_record["seeds"]]))
    return {"seeds": seeds, "cells": sorted(configs, key=lambda config: envs.index(config["env"]))}


def _list_differences(first: Record, second: Record) -> str:
    return ", ".join(key for key in first | second if compute_digest(first.get(key)) != compute_digest(second.get(key)))


def _get_experiment_fields(config: Record) -> Record:
    """Return the fields that all run configs of an experiment must share."""
    return {
        "the swept settings": [*config["swept"], *config["env_swept"]],
        "steps or episodes": config["unit"],
        "grade_on": [evaluation["evaluation_env"] for evaluation in config["evaluations"]],
    }


def _get_problem_fields(config: Record) -> Record:
    """Return the fields that all run configs on one env must share."""
    evaluation_envs = [
        _get_env_fields(record["graded_on"]) for record in config["evaluations"] if "graded_on" in record
    ]
    return _get_env_fields(config) | {"grade_on": evaluation_envs, "evaluation_episodes": config["evaluation_episodes"]}


def _get_env_fields(record: Record) -> Record:
    keywords = {key: value for key, value in sorted(record["env_kwargs"].items()) if key != "observation"}
    return {"env_kwargs": keywords} | {key: record[key] for key in ("env_code", "world", "time_limit")}
