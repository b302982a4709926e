"""Run each benchmark's --quick mode in one process, so that they share imports and compiled code."""

import argparse
import io
import sys
import traceback
from contextlib import redirect_stdout
from importlib import import_module
from time import perf_counter

SCRIPTS = (
    "peers",
    "env_speed",
    "solver_speed",
    "agent_speed",
    "default_quality",
    "search",
    "versus_dqn",
    "held_out",
    "deep_defaults",
    "ablation",
    "unseen",
    "textbook",
    "features",
    "scaling",
    "hard_tasks",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", choices=SCRIPTS, help="the default is all")
    failed_scripts = []
    for script in parser.parse_args().scripts or SCRIPTS:
        sys.argv = [f"{script}.py", "--quick"]
        start_time = perf_counter()
        try:
            with redirect_stdout(io.StringIO()):
                import_module(script).run_benchmark()
        except Exception, SystemExit:
            traceback.print_exc()
            failed_scripts.append(script)
        print(f"{script}: {perf_counter() - start_time:.1f} s", flush=True)
    if failed_scripts:
        sys.exit(f"failed: {', '.join(failed_scripts)}")


if __name__ == "__main__":
    main()
