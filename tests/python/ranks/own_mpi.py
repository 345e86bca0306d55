"""Starts and finalizes MPI as mpi4py does. Process 1 exits while process 0 makes a call."""

import atexit
import ctypes

import numpy as np
import pytest

import meshloom as ml
from jobs import BUILD

THREAD_MULTIPLE = 3
mpi = ctypes.CDLL(str(BUILD / "libmeshloom_mpi.so"), ctypes.RTLD_GLOBAL)
mpi.MPI_Init_thread(None, None, THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
atexit.register(mpi.MPI_Finalize)

g = ml.Builder()
exe = ml.compile(g.finish(g.param("x", "i32", (2,), g.mesh(d=2)["d"]).sum()))
assert np.asarray(exe([3, 4])[0]) == 7
if ml.process_index() == 0:
    with pytest.raises(ml.Error, match=r"MPI rank 1 did not come to .*: it has exited"):
        exe([3, 4])
