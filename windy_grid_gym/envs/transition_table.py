"""Toy-text's transition table `P`, as a read-only view of a model. `step` does not read it, so an edit raises."""

from collections.abc import Iterator, Mapping
from typing import NoReturn

import numpy as np

from windy_grid_gym.mdp.model import Model, Outcome


def reject_edit(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "P is a view of the world and cannot be edited. For other dynamics, make another env with "
        "gym.make(id, slip=0.1) or world.replace(...); copy.deepcopy(P) returns plain dicts and lists"
    )


class OutcomeList(list[Outcome]):
    """`P[state][action]`: a read-only list whose copies are plain lists."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = reject_edit
    append = extend = insert = remove = pop = clear = sort = reverse = reject_edit

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)


class TransitionRow(dict[int, OutcomeList]):
    """`P[state]`: a read-only dict whose copies are plain dicts."""

    __setitem__ = __delitem__ = __ior__ = reject_edit
    update = setdefault = pop = popitem = clear = reject_edit

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class Transitions(Mapping[int, TransitionRow]):
    """`P`: a read-only mapping whose rows are built when they are first read."""

    __setitem__ = __delitem__ = update = reject_edit

    def __init__(self, model: Model) -> None:
        self.model = model
        self._rows: dict[int, TransitionRow] = {}

    def __getitem__(self, state: int) -> TransitionRow:
        if state not in self._rows:
            if not isinstance(state, int | np.integer) or not 0 <= state < len(self):
                raise KeyError(state)
            actions = range(self.model.n_actions)
            self._rows[state] = TransitionRow(
                {action: OutcomeList(self.model.list_outcomes(int(state), action)) for action in actions}
            )
        return self._rows[state]

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return self.model.n_states

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)
