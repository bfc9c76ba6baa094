"""The course of a job: what is still to do, who does it, and what came of it."""

import contextlib
import hashlib
import io
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from opdock._batch import results
from opdock._batch.answering import Answerer, Failure, Question
from opdock._batch.finding import Item, find_inputs
from opdock._batch.model_parts import ModelParts
from opdock._files.reading import listed, read_bytes
from opdock._files.writing import write_npy
from opdock._terminal import counted, progress_line
from opdock_core import CPU, ArgumentError, OpdockError, registry, to_numpy
from opdock_core.planning import as_array
from opdock_graph import Value, load


class MissingExtraError(OpdockError, ImportError):
    """An optional dependency is not installed."""


@attrs.define
class Report:
    """What `run_each` did with the files of a folder."""

    #: How many inputs this call answered.
    done: int = 0
    #: How many had their result already.
    skipped: int = 0
    #: How many files are of no kind that holds inputs.
    ignored: int = 0
    #: The reason for each bad input, by its path within the folder.
    failed: dict[str, str] = attrs.Factory(dict)


class Job:
    """One pass over a folder.

    Only this process touches the two folders, so each input gets one answer whoever runs it.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        folder: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        on_failure: Callable[[str, str], None] = lambda name, reason: None,
        **options: Any,
    ) -> None:
        for role, path in {"model": model, "folder": folder, "out": out}.items():
            if not isinstance(path, str | os.PathLike) or not os.fspath(path):
                raise ArgumentError(f"`{role}` must be a path, not {path!r:.60}.")
        self._folder, self._out = Path(folder), Path(out)
        _check_folders(self._folder, self._out)
        self.graph = load(model)
        self.report = Report()
        self._options, self._on_failure = options, on_failure

    def run(self, shared: Mapping[str, Any], scheduler: Any, progress: bool) -> Report:
        report, shared = self.report, self._checked(shared)
        with progress_line(progress) as line, contextlib.ExitStack() as stack:
            line.show("Looking for inputs")
            model = ModelParts.of(self.graph)
            total = self._survey(model.sha256)

            def draw() -> None:
                ended = report.done + report.skipped + len(report.failed)
                remark = f"{len(report.failed)} failed" if report.failed else ""
                line.count(ended, total, free=report.skipped, remark=remark)

            questions = self._questions(model.sha256, _digest(shared), draw)
            if scheduler is None:
                line.show("Loading the model")
                answer = Answerer(self.graph, shared, self._options)
                answers = ((question.item, answer(question)) for question in questions)
            else:
                line.show("Loading the model on the cluster")
                cluster = _cluster().opened(scheduler, model, shared, self._options)
                answers = stack.enter_context(cluster).answer(questions)
            stack.enter_context(results.claimed(self._out))
            draw()
            for item, outcome in answers:
                self._record(item, outcome)
                draw()
        report.failed = dict(sorted(report.failed.items()))
        return report

    def _checked(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        """Refuse once what would fail for every file."""
        inputs = self.graph.inputs
        accepted = {value.name: value for value in (*inputs, *self.graph.overridable)}
        if not isinstance(shared, Mapping):
            raise ArgumentError(f"Pass `inputs` as a dict. The model takes {listed(inputs)}.")
        if unknown := [name for name in shared if name not in accepted]:
            raise ArgumentError(
                f"The model has no input {unknown[0]!r}. It takes {listed(inputs)}."
            )
        if not self.graph.overridable and all(value.name in shared for value in inputs):
            raise ArgumentError(
                f"No input is left for the files to give. The model takes {listed(inputs)}."
            )
        return {name: _array(given, accepted[name]) for name, given in shared.items()}

    def _survey(self, model_sha256: str) -> int:
        """Count the inputs, and see that no result that is there comes from another model."""
        total = 0
        for item in find_inputs(self._folder, self._out):
            if item is None:
                self.report.ignored += 1
                continue
            total += 1
            try:
                stamp = results.read_stamp(self._out / item.result)
            except ArgumentError:
                continue  # It is reported in its turn.
            if stamp is not None and stamp.model_sha256 != model_sha256:
                raise ArgumentError(
                    f"{self._out} holds results of another model, or of an earlier version of this "
                    f"one, such as {item.result}. Delete them, or save to another folder."
                )
        if not total:
            ignored = self.report.ignored
            others = f", only {counted(ignored, 'other file')}" if ignored else ""
            raise ArgumentError(
                f"{self._folder} has no .npy, .npz or .pb file{others}. "
                "Save each input with numpy.save."
            )
        return total

    def _questions(self, model: str, shared: bytes, draw: Callable[[], None]) -> Iterator[Question]:
        items = filter(None, find_inputs(self._folder, self._out))
        for parent, group in itertools.groupby(items, lambda item: os.path.dirname(item.name)):
            results.sweep(self._out / parent)
            for item in group:
                try:
                    question = self._question(item, model, shared)
                except (ArgumentError, MemoryError) as error:
                    with contextlib.suppress(ArgumentError):
                        results.discard(self._out / item.result)
                    self._record(item, Failure.of(error))
                else:
                    if question is None:
                        self.report.skipped += 1
                    else:
                        yield question
                draw()

    def _question(self, item: Item, model: str, shared: bytes) -> Question | None:
        """Return None if the input has its result. A result that is out of date is removed."""
        source, target = self._folder / item.name, self._out / item.result
        if item.fault is not None:
            raise ArgumentError(item.fault)
        if item.former_result is not None:
            results.discard(self._out / item.former_result)
        if os.path.exists(source) and not os.path.isfile(source):
            raise ArgumentError("It is not a plain file. Save its content in one.")
        content = read_bytes(source, "The file")
        digest = hashlib.sha256(content)
        digest.update(shared)
        stamp = results.Stamp(model, digest.hexdigest())
        if results.read_stamp(target) == stamp:
            return None
        results.discard(target)
        return Question(item, content, stamp)

    def _record(self, item: Item, outcome: bytes | Failure) -> None:
        if not isinstance(outcome, Failure):
            try:
                results.save(self._out / item.result, outcome)
            except ArgumentError as error:
                outcome = Failure.of(error)
        if isinstance(outcome, Failure):
            self.report.failed[item.name] = outcome.reason
            self._on_failure(item.name, outcome.reason)
        else:
            self.report.done += 1


def _check_folders(folder: Path, out: Path) -> None:
    if not os.path.isdir(folder):
        raise ArgumentError(f"There is no folder {folder}. Name one that holds the input files.")
    if os.path.exists(out) and not os.path.isdir(out):
        raise ArgumentError(f"{out} is a file. Name a folder for the results.")
    inner, outer = Path(os.path.realpath(folder)), Path(os.path.realpath(out))
    if inner.is_relative_to(outer) and (inner / inner.relative_to(outer)).exists():
        raise ArgumentError(
            f"Results in {out} would lie among the inputs. Name another folder, such as "
            f"{folder / 'results'}."
        )


def _array(given: Any, value: Value) -> Any:
    """As in `Session.run`, plain Python data takes the model's dtype."""
    try:
        return to_numpy(as_array(given, registry.target(CPU), value.dtype))
    except ArgumentError as error:
        raise ArgumentError(f"The input {value.name!r}: {error}") from None


def _digest(shared: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    for name in sorted(shared):
        content.write(ascii((name, shared[name].dtype.name)).encode())
        write_npy(content, shared[name])
    return hashlib.sha256(content.getbuffer()).digest() if shared else b""


def _cluster() -> Any:
    try:
        from opdock._batch import cluster
    except ImportError as error:
        raise MissingExtraError(
            f"A scheduler needs Dask, which cannot be imported ({error}). "
            'Install it: pip install "dask[distributed]"'
        ) from error
    return cluster
