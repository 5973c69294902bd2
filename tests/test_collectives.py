"""Runs the C tests of the collectives under real MPI launchers."""

import pytest

from support.ranks import LAUNCHERS, launch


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
