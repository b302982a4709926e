"""Split the missing runs of an experiment into jobs, and store each job's results when it ends."""

from contextlib import closing

lazy from distributed import Client

from windy_agents.core.progress import show_progress
from windy_agents.experiments import backends, store
from windy_agents.experiments.config import ExperimentConfig, RunConfig
from windy_agents.experiments.results import Results
from windy_agents.experiments.series import group_series
from windy_agents.experiments.worker import Job

MAX_JOB_STEPS = 20_000_000  # bounds the compiled tabular steps that each worker loses when the process is killed
MAX_JOB_ROWS = 100_000


def run_missing_seeds(
    results: Results,
    experiment: ExperimentConfig,
    keep_agents: bool,
    n_jobs: int,
    client: Client | None,
    shows_progress: bool,
) -> None:
    """Add the runs of `experiment` that `results` lacks, also to its output directory if it has one."""
    series_by_digest = group_series(results, "config_digest")
    config_indices = {config.digest: index for index, config in enumerate(experiment.run_configs)}
    jobs = [
        Job(config, seeds, keep_agents)
        for config in experiment.run_configs
        for seeds in _batch_seeds(config, series_by_digest[config.digest][0].list_missing_seeds(keep_agents))
    ]
    jobs.sort(key=lambda job: job.config.is_compiled)  # slow jobs first, so that the workers finish together
    run_count = len(experiment.run_configs) * len(experiment.seeds)
    finished_count = run_count - sum(len(job.seeds) for job in jobs)
    chunks = backends.run_on_cluster(jobs, client) if client else backends.run_locally(jobs, n_jobs)
    with show_progress(f"{run_count:,} runs", run_count, visible=shows_progress) as set_progress, closing(chunks):
        for chunk in chunks:
            if results.directory:
                index = config_indices[chunk.config_digest]
                store.save_chunk(results.directory, index, experiment.run_configs[index].record, chunk)
            else:
                results.agent_files |= {(chunk.config_digest, seed): files for seed, files in chunk.agent_files.items()}
            for series in series_by_digest[chunk.config_digest]:
                series.add_chunk(chunk)
            finished_count += len(chunk.seeds) + len(chunk.failures)
            set_progress(finished_count)


def _batch_seeds(config: RunConfig, seeds: list[int]) -> list[list[int]]:
    """Batch compiled runs, which are too short for a job each.

    A batch is evaluated together, so for identical rounding its size must not depend on the number of workers.
    """
    batch_size = 1
    if config.is_compiled:
        job_steps = min(MAX_JOB_STEPS, max(MAX_JOB_STEPS // 5, config.cost * len(seeds) // 16))
        batch_size = max(1, min(job_steps // config.cost, MAX_JOB_ROWS // len(config.checkpoints)))
    return [seeds[start : start + batch_size] for start in range(0, len(seeds), batch_size)]
