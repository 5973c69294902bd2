"""Runs the C tests of the collectives under real MPI launchers."""

import pytest

from support.command import require
from support.ranks import LAUNCHERS, PROGRAM, launch


@pytest.mark.sampled(2, "mpich")
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_every_collective_gives_the_right_result(launcher, ranks):
    job = launch(launcher, ranks)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count("Device: local-task") == ranks


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_failed_rank_ends_the_job(launcher):
    assert launch(launcher, 3, ABANDON_THE_JOB="1").returncode != 0


def test_a_launched_process_without_mpi_says_so():
    job = launch(None, 1, PMI_SIZE="2", EYRIE_MPI_LIBRARY="/missing/libmpi.so")
    assert job.returncode != 0
    assert "MPI cannot be loaded" in job.stderr


def test_a_job_that_shows_only_pmix_variables_is_one_job():
    """As under `srun --mpi=pmix`, where Open MPI's own variables are absent."""
    hidden = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "-u", "OMPI_COMM_WORLD_RANK", PROGRAM]
    job = launch("openmpi", 2, command=hidden)
    assert job.returncode == 0, job.stdout + job.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"},
        {"PMIX_RANK": "0", "SLURM_NTASKS": "2"},
        {"PMIX_RANK": "0"},
        {"PMIX_RANK": "1"},
    ],
    ids=str,
)
def test_a_rank_that_mpi_sees_alone_is_refused(variables):
    require("mpirun.mpich")
    job = launch(None, 1, EYRIE_MPI_LIBRARY="libmpich.so.12", **variables)
    assert job.returncode != 0
    assert "sees only one rank" in job.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},
        {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"},
    ],
    ids=["a batch script", "a step of one task"],
)
def test_a_lone_process_under_slurm_needs_no_mpi(variables):
    job = launch(None, 1, EYRIE_MPI_LIBRARY="/missing/libmpi.so", **variables)
    assert job.returncode == 0, job.stdout + job.stderr
