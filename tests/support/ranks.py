"""Runs a command, by default the C tests of the collectives, as a job of several ranks."""

import os
import subprocess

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


def launch(launcher, ranks, folder=None, command=(PROGRAM,), **settings):
    """With no launcher, the command is started directly."""
    if launcher:
        program, *flags = LAUNCHERS[launcher]
        if "LD_LIBRARY_PATH" in settings:  # a launcher may put the system's folder first
            command = ["env", f"LD_LIBRARY_PATH={settings['LD_LIBRARY_PATH']}", *command]
        command = [require(program), *flags, "-n", str(ranks), *command]
    environment = {**os.environ, **SETTINGS, "EXPECTED_RANKS": str(ranks), **settings}
    return subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=240
    )
