"""Execute jobs in threads, in processes or on a Dask cluster."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
lazy import psutil
lazy from distributed import Client, as_completed, get_worker

from windy_agents.experiments.series import ResultChunk
from windy_agents.experiments.worker import Job, run_job
from windy_grid_gym.extras import require_extra

SHORT_INTERVAL_STEPS = 20_000  # tabular steps between checkpoints, below which the time in Python is significant
MAX_SHORT_CHECKPOINTS = 30_000  # such checkpoints, which take longer than starting processes does
TORCH_MODULES = ("torch", "torch._dynamo")  # torch.optim imports the second on first use
IDLE_TIMEOUT = 10  # seconds until an idle subprocess of a Dask worker exits

_thread_state = threading.local()
_first_file_digests: dict[str, str] = {}
_edited_file_digests: dict[str, str] = {}


def can_use_threads(jobs: list[Job]) -> bool:
    """Return whether the jobs spend their time in compiled code, which releases the GIL."""
    short_checkpoint_count = sum(
        len(seeds) * len(config.checkpoints)
        for config, seeds, _ in jobs
        if config.is_reusable and config.cost < SHORT_INTERVAL_STEPS * len(config.checkpoints)
    )
    return all(job.config.is_compiled for job in jobs) and short_checkpoint_count < MAX_SHORT_CHECKPOINTS


def run_locally(jobs: list[Job], n_jobs: int) -> Generator[ResultChunk]:
    """Yield each job's results in order of completion."""
    uses_threads = can_use_threads(jobs)
    worker_count = min(joblib.effective_n_jobs(n_jobs), max(len(jobs), 1))
    backend = "threading" if uses_threads else "loky"  # loky never forks
    startup_options = (
        {} if uses_threads else {"initializer": _import_modules, "initargs": _get_initializer_arguments(jobs)}
    )
    parallel = joblib.Parallel(
        worker_count, backend, return_as="generator_unordered", batch_size=1, max_nbytes=None, **startup_options
    )
    stop_event = threading.Event() if uses_threads else None  # joblib can kill processes, but not threads
    try:
        yield from parallel(joblib.delayed(run_job)(job, stop_event) for job in jobs)
    finally:
        if stop_event:
            stop_event.set()


def _get_initializer_arguments(jobs: list[Job]) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """Return the arguments of `_import_modules`. loky reuses its processes only while these stay equal.

    They list the users' source files that have changed since an earlier experiment, which a process may have imported.
    """
    for job in jobs:
        for path, file_digest in job.config.dependencies.file_digests.items():
            if _first_file_digests.setdefault(path, file_digest) != file_digest or path in _edited_file_digests:
                _edited_file_digests[path] = file_digest
    return _list_large_modules(), tuple(_edited_file_digests.items())


def _list_large_modules() -> tuple[str, ...]:
    """List the modules that a worker process must import before its first job.

    loky restarts a worker whose memory grows by 300 MB after its first job, and importing torch takes more than that.
    """
    return TORCH_MODULES if "torch" in sys.modules else ()


def _import_modules(modules: tuple[str, ...], edited_files: object = None) -> None:
    for name in modules:
        import_module(name)


def connect_client(scheduler: str | None) -> AbstractContextManager[Client | None]:
    if scheduler is None:
        return nullcontext()
    require_extra("cluster")
    return Client(scheduler, timeout=10, set_as_default=False)


def run_on_cluster(jobs: list[Job], client: Client) -> Generator[ResultChunk]:
    """Yield each job's results in order of completion."""
    function = run_job if can_use_threads(jobs) else partial(_run_in_subprocess, modules=_list_large_modules())
    for future in as_completed([client.submit(function, job, pure=False) for job in jobs], loop=client.loop):
        yield future.result()


def _run_in_subprocess(job: Job, modules: tuple[str, ...]) -> ResultChunk | None:
    """Run `job` in a subprocess that belongs to the current thread of a Dask worker.

    By default a worker is one process with a thread for each core, where the GIL would serialize these jobs. joblib's
    Dask back end has the same limit, and joblib refuses to start processes inside a worker.
    """
    if get_worker().state.nthreads == 1:
        return run_job(job)
    if not hasattr(_thread_state, "process"):
        # A worker is a daemon, which may not have children because they could outlive it. Ours exit when it does.
        multiprocessing.current_process().daemon = False
        _thread_state.process = ProcessPoolExecutor(
            1, timeout=IDLE_TIMEOUT, initializer=_initialize_subprocess, initargs=(os.getpid(), modules)
        )
    try:
        return _thread_state.process.submit(run_job, job).result()
    except BrokenProcessPool:
        del _thread_state.process  # so that the worker can serve the next experiment
        raise


def _initialize_subprocess(parent_pid: int, modules: tuple[str, ...]) -> None:
    _import_modules(modules)

    def exit_with_parent() -> None:
        try:
            psutil.Process(parent_pid).wait()
        finally:
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
