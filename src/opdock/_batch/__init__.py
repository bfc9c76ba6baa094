"""`run_each`: one model on every input file of a folder, here or on a Dask cluster."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opdock_core import CPU, DeviceOption

if TYPE_CHECKING:
    from opdock._batch.job import Report


def run_each(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    scheduler: Any = None,
    progress: bool = False,
    device_option: DeviceOption | str | None = None,
    threads: int | None = None,
    engine: str | None = None,
    fallback: bool = False,
) -> "Report":
    """Run a model file on each .npy, .npz and .pb file under `folder`, and save a .npz in `out`.

    An input that has its result is skipped, and a bad one does not stop the job: the report has
    the counts `done`, `skipped` and `ignored`, and `failed`, which maps names to reasons.

    `inputs` are fed along with every file. `scheduler` is the address of a Dask scheduler, or a
    `distributed.Client`. `progress` draws a bar on a terminal. The rest is as for `Session`.
    """
    from opdock._batch.job import Job

    job = Job(
        model,
        folder,
        out,
        device_option=device_option or CPU,
        threads=threads,
        engine=engine,
        fallback=fallback,
    )
    return job.run({} if inputs is None else inputs, scheduler, progress)
