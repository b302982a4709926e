"""The `windy-grid` command."""

import atexit
import gc
import sys
from pathlib import Path

from gymnasium.error import Error as GymError

from windy_grid_gym.extras import require_extra
lazy from windy_agents.cli import app, signals


def main() -> None:
    """Run the command in `sys.argv`, and exit with a one-line message on bad input."""
    gc.set_threshold(50_000)  # numba creates many long-lived objects, and each collection visits them all
    atexit.register(_skip_final_collection)
    try:
        require_extra("agents")
        if any(":" in argument for argument in sys.argv[1:]) and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # for a user's module:Class or module:id
        with signals.interrupt_once(signals.TERMINATION_SIGNALS):
            app(prog_name="windy-grid")
    except TypeError as error:
        # `gym.make` chains a constructor's TypeError to a second one, which appends all keywords, even a whole map.
        sys.exit(f"windy-grid: {error.__cause__ if isinstance(error.__cause__, TypeError) else error}")
    except (ValueError, OSError, ImportError, ArithmeticError, GymError) as error:
        sys.exit(f"windy-grid: {error}")
    except (AssertionError, RuntimeError, LookupError) as error:  # other libraries raise these for a bad setting
        sys.exit(f"windy-grid: {type(error).__name__}: {error}")
    except MemoryError:
        sys.exit("windy-grid: not enough memory for this world or agent")


def _skip_final_collection() -> None:
    """Exit sooner, unless torch is loaded: its triton extension reports uncollected objects as leaks on stderr."""
    if "torch" not in sys.modules:
        gc.freeze()


if __name__ == "__main__":
    main()
