"""Runs the C tests of the collectives under real MPI launchers."""

import os
import subprocess

import pytest

from support.command import BUILD, require

PROGRAM = BUILD / "tests/collective_test"
LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    "mpich": ["mpirun.mpich"],
}
# All ranks are on this machine, so keep both libraries to shared memory. There are more ranks than
# cores, so a waiting one should yield.
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "UCX_TLS": "self,sm",
}


def run(command, **settings):
    environment = {**os.environ, **SETTINGS, **settings}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def launch(launcher, ranks, **settings):
    program, *flags = LAUNCHERS[launcher]
    return run([require(program), *flags, "-n", str(ranks), PROGRAM], **settings)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_every_collective_gives_the_right_result(launcher, ranks):
    job = launch(launcher, ranks, EXPECTED_RANKS=str(ranks))
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count("Device: local-task") == ranks


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_failed_rank_ends_the_job(launcher):
    assert launch(launcher, 3, ABANDON_THE_JOB="1").returncode != 0


def test_a_launched_process_without_mpi_says_so():
    job = run([PROGRAM], PMI_SIZE="2", EYRIE_MPI_LIBRARY="/missing/libmpi.so")
    assert job.returncode != 0
    assert "MPI cannot be loaded" in job.stderr
