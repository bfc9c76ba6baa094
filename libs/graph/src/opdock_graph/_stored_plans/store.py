"""The stored plan for one model and one set of options: its key, and when it may be used."""

import functools
import importlib
import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opdock_core import CPU, Call
from opdock_core.planning import ForkSafeLock, Target, limit, suppress, usable_cores
from opdock_graph._cache import installed, plan_file
from opdock_graph._cache.folder import folder_for, root, trim
from opdock_graph._cache.plan_file import PlanFile, chunks_of, digest_of
from opdock_graph._errors import UnstorableError
from opdock_graph._fusion.programs import MADE, Programs
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.stamps import Stamps, changed, stamp_of
from opdock_graph._runtime.plan import Plan
from opdock_graph._stored_plans.records import Encoder, StoredRegion, decode
from opdock_graph._stored_plans.restoring import Restorer

MAX_ENTRIES = 1024
#: Those that no plan depends on.
_NEUTRAL = {
    f"OPDOCK_{x}"
    for x in ("CACHE_DIR", "STORE_PLANS", "MAX_PLAN_BYTES", "DISABLE_ENGINES", "TIERED")
}
#: The most that one ONNX file holds.
_MAX_MODEL_BYTES = (2 << 30) - 1
#: A session whose shapes keep calling for new programs writes its plan only so often.
_MAX_WRITES = 8


def max_plan_bytes() -> float:
    return limit("OPDOCK_MAX_PLAN_BYTES", 4 << 30)


class Contents(NamedTuple):
    """What a file says."""

    #: The model's path, for people.
    label: str
    #: The paths of all code, and the digests of their stamps and of their contents.
    code: Any
    #: For the model and then each weight file: its location, its size and its digest.
    sources: Any
    back_end: str
    #: What the back end needs for all its programs.
    shared: Any
    outline: Graph
    value_names: Sequence[str]
    #: What planning has found of the outputs, or None.
    outputs: Any
    plan: Any


class Stored(NamedTuple):
    contents: Contents
    regions: list[StoredRegion]
    file: PlanFile

    def copies(self) -> dict[str, bytes] | None:
        """Return the model's files as they were, by location, unless a copy is damaged."""
        found, start = {}, 0
        for location, size, digest in self.contents.sources:
            found[location], start = self.file.copies[start : start + size].tobytes(), start + size
            if digest_of([found[location]]) != digest:
                return None
        return found


def contents_of(path: Path) -> Stored | None:
    with suppress(OSError):
        if file := plan_file.read(path):
            fields, regions = decode(file.text, file.arrays)
            return Stored(Contents(*fields), regions, file)
    return None


def label_of(path: Path) -> str | None:
    """Return the path of a stored plan's model; "" if that was bytes; None for any fault."""
    # It may be another release's, with other fields.
    with suppress(OSError, LookupError, TypeError, ValueError):
        return str(json.JSONDecoder().raw_decode(plan_file.beginning(path), 1)[0])
    return None


class PlanStore:
    """Raises `UnstorableError` or `OSError` where no plan can be stored, or found."""

    def __init__(self, model: Path | bytes, options: Any, disabled: Sequence[str]) -> None:
        if not limit("OPDOCK_STORE_PLANS", 1, 0, 1):
            raise UnstorableError("OPDOCK_STORE_PLANS is 0")
        self._model = model
        #: The state of the model's files before they were read.
        self.stamps: Stamps = {} if isinstance(model, bytes) else {model: stamp_of(model)}
        self._size = self._checked_size(model)
        self.installation = installed.installed()
        if (folder := folder_for("plans")) is None:
            raise UnstorableError(f"{root()} cannot be made, or another user can write to it")
        variables = (x for x in os.environ.items() if x[0].startswith("OPDOCK_"))
        settings = sorted(x for x in variables if x[0] not in _NEUTRAL), disabled, usable_cores()
        self._digest = digest_of(chunks_of(model))
        key = repr([self.installation.description, settings, options, self._digest])
        # Models that differ only in their weight files must not take turns at one entry.
        self._paths = [
            folder / f"{digest_of([ascii(each).encode()])}.plan"
            for each in (key, [key, *self.stamps])
        ]
        #: The count of all programs when this one's were last looked at.
        self.seen: int | None = None
        #: The programs that each region had when they were last written, and the count of writes.
        self._regions: Mapping[Programs, list[Any]] = {}
        self._writes = 0
        self._lock = ForkSafeLock()

    @staticmethod
    def _checked_size(source: Path | bytes) -> int:
        if isinstance(source, bytes):
            size = len(source)
        elif stat.S_ISREG((status := source.stat()).st_mode):
            size = status.st_size
        else:
            raise UnstorableError(f"{source} is not a plain file")
        _check_size(2 * size)
        return size

    def find(self) -> Stored | None:
        for path in self._paths:
            with suppress(OSError, RecursionError, UnstorableError):
                if (stored := contents_of(path)) and self._is_current(stored.contents):
                    with suppress(OSError):
                        os.utime(path)
                    return stored
        return None

    def _is_current(self, contents: Contents) -> bool:
        paths, stamps, digest = contents.code
        if installed.stamps_digest(paths) != stamps and installed.contents_digest(paths) != digest:
            return False
        for location, size, digest in contents.sources[1:]:
            assert isinstance(self._model, Path)
            path = self._model.parent / location
            self.stamps.setdefault(path, stamp_of(path))
            if self._checked_size(path) != size or digest_of(chunks_of(path)) != digest:
                return False
        return contents.back_end.partition(".")[0] in self.installation.packages

    def restore(self, stored: Stored, threads: int | None, whole: Callable[[], Target]) -> Plan:
        back_end = importlib.import_module(stored.contents.back_end)
        back_end.load_shared(stored.contents.shared)
        return Restorer(back_end, threads, whole).plan(*stored.contents.plan)

    def update(self, plan: Plan, describe: Callable[[], tuple[Graph, Sequence[str], Any]]) -> None:
        """Store a plan that has run, unless it has no more programs than it had last time."""
        with self._lock:
            self.seen = MADE[0]
            has_more = any(x._programs is not had for x, had in self._regions.items())
            if not self._writes or (has_more and self._writes < _MAX_WRITES):
                self._write(plan, *describe())
                self._writes += 1

    def _write(self, plan: Plan, *description: Any) -> None:
        back_end = importlib.import_module(name := self._back_end_of(plan.target))
        paths = installed.files_of(self.installation)
        code = paths, installed.stamps_digest(paths), installed.contents_digest(paths)
        sources = [(self._model, "", self._size, self._digest), *self._weight_files()]
        if changed(self.stamps):
            raise UnstorableError("the model's files have changed since they were read")
        earlier = self.find()
        encoder = Encoder(
            earlier.regions if earlier else (),
            functools.partial(_kernels_of, plan.target, back_end),
        )
        label = "" if isinstance(self._model, bytes) else str(self._model)
        shared = back_end.shared(earlier and earlier.contents.shared)
        text = encoder.text(
            [label, code, [x[1:] for x in sources], name, shared, *description, plan]
        )
        self._regions, path = encoder.regions, self._paths[len(sources) > 1]
        nbytes = len(text) + sum(map(len, encoder.arrays)) + sum(x[2] for x in sources)
        _check_size(nbytes)
        trim(path.parent, max_plan_bytes() - nbytes, MAX_ENTRIES - 1)
        disk = os.statvfs(path.parent)
        if disk.f_bavail * disk.f_frsize < 2 * nbytes:
            raise UnstorableError(f"the disk of {path.parent} is nearly full")
        plan_file.write(path, text, encoder.arrays, self._copies([x[0] for x in sources]))

    def _weight_files(self) -> Iterator[tuple[Path, str, int, str]]:
        for path in self.stamps.keys() - {self._model}:
            assert isinstance(self._model, Path)
            location = str(path.relative_to(self._model.parent))
            yield path, location, self._checked_size(path), digest_of(chunks_of(path))

    def _copies(self, sources: Sequence[Path | bytes]) -> Iterator[Any]:
        for source in sources:
            yield from chunks_of(source)
        if changed(self.stamps):
            raise UnstorableError("the model's files have changed since they were read")

    def _back_end_of(self, target: Target) -> str:
        snapshot = target.snapshot
        if snapshot.is_programs_own:
            raise UnstorableError("the program has registrations of its own")
        if failures := snapshot.plugin_failures():
            raise UnstorableError(" ".join(failures.split()))
        if {installed.normalised(x.name) for x in snapshot.plugins} != self.installation.plugins:
            raise UnstorableError("the plugins that are loaded are not those that are installed")
        owners = {entry.plugin for entry in snapshot.allocators[CPU]}
        if owners != {snapshot.devices[CPU].plugin} or snapshot.wrappers.get(CPU):
            raise UnstorableError(
                "a plugin has an allocator for the CPU, which must hold the weights"
            )
        if not (name := getattr(target.driver, "plan_store", None)):
            raise UnstorableError("the CPU's back end cannot store its code")
        return str(name)


def _check_size(nbytes: int) -> None:
    if nbytes > min(max_plan_bytes(), 2 * _MAX_MODEL_BYTES):
        raise UnstorableError("it is larger than OPDOCK_MAX_PLAN_BYTES, or its model than 2 GiB")


def _kernels_of(target: Target, back_end: Any, call: Call) -> tuple[bool, bool]:
    """Return whether it is a standard operator that engine NUMPY has, and no other engine."""
    snapshot, device = target.snapshot, target.snapshot.devices[CPU]
    kernels = snapshot.kernels.get((CPU, call.op), ())
    is_alone = all((x.engine, x.plugin) == ("NUMPY", device.plugin) for x in kernels)
    is_standard = call.op not in snapshot.declared and not snapshot.disabled
    return is_standard and back_end.has_kernel(call.op), is_alone
