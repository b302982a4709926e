"""Detect that an agent learns on an env other than the one whose steps are counted."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from windy_agents.base.base_agent import BaseAgent
from windy_grid_gym.envs.vector_env import GridVectorEnv
from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes
from windy_grid_gym.evaluation.task import Task

TOOL_IDS = (3, 4)  # those that `sys.monitoring` does not assign to debuggers, coverage, profilers or optimizers


class StepMonitor:
    """Records calls to the `step` of any env of one class, and of vector envs that step no single env.

    The owner sets `is_paused` during the calls that it makes itself. The steps with which `solve` and `evaluate`
    check a toy-text table are ignored too.
    """

    def __init__(self, env: gym.Env) -> None:
        self.env_class = type(env.unwrapped)
        self.is_paused = self.is_reading_task = self.other_env_was_stepped = False
        self.builtin_agent_was_trained = False  # a compiled agent learns without calling `step`

    @contextmanager
    def monitor_calls(self) -> Iterator[None]:
        tool_id = next((tool_id for tool_id in TOOL_IDS if sys.monitoring.get_tool(tool_id) is None), None)
        if tool_id is None:
            raise RuntimeError(f"running this agent needs one of the sys.monitoring tool ids {TOOL_IDS} to be free")
        sys.monitoring.use_tool_id(tool_id, "windy-grid")
        try:
            events = sys.monitoring.events
            sys.monitoring.register_callback(tool_id, events.PY_START, self._record_call)
            sys.monitoring.register_callback(tool_id, events.PY_RETURN, self._record_return)
            sys.monitoring.set_local_events(tool_id, Task.__init__.__code__, events.PY_START | events.PY_RETURN)
            for code in [BaseAgent.learn.__code__, *self._list_step_code()]:
                sys.monitoring.set_local_events(tool_id, code, events.PY_START)
            yield
        finally:
            sys.monitoring.free_tool_id(tool_id)

    def _record_call(self, code: CodeType, instruction_offset: int) -> None:
        if code is BaseAgent.learn.__code__:
            self.builtin_agent_was_trained = True
        elif code is Task.__init__.__code__:
            self.is_reading_task = not self.is_paused
        elif not (self.is_paused or self.is_reading_task):
            self.other_env_was_stepped = True

    def _record_return(self, code: CodeType, instruction_offset: int, return_value: object) -> None:
        self.is_reading_task = False

    def _list_step_code(self) -> list[CodeType]:
        vector_classes: set[type[VectorEnv]] = {GridVectorEnv, *VectorEnv.__subclasses__()}
        vector_classes -= {SyncVectorEnv, VectorWrapper}
        methods = [self.env_class.step, *(vector_class.step for vector_class in vector_classes)]
        subprocess_classes = get_loaded_classes("stable_baselines3.common.vec_env", "SubprocVecEnv")
        methods += [vars(vector_class)["step_async"] for vector_class in subprocess_classes]
        return [method.__code__ for method in methods if hasattr(method, "__code__")]
