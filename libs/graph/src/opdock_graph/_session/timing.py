"""Time one run of a plan, instruction by instruction."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

from opdock_graph._runtime.plan import WATCHER, Instruction, Plan
from opdock_graph._runtime.tasks import Task
from opdock_graph._session.profile import Profile, Span, StepTime


def time_run(plan: Plan, run: Callable[[], object]) -> Profile:
    """Call `run`, which must run `plan` in this thread."""
    stopwatch = _Stopwatch(plan)
    outer = WATCHER.get()
    try:
        WATCHER.set(stopwatch.watch)
        run()
    finally:
        WATCHER.set(outer)
    return stopwatch.stop()


def _plans_in(plan: Plan) -> Iterator[Plan]:
    yield plan
    for task in plan.tasks:
        for inner in task.inner:
            yield from _plans_in(inner)


def _tasks_in(plan: Plan) -> Iterator[Task]:
    for task in plan.tasks:
        yield task
        for inner in task.inner:
            yield from _tasks_in(inner)


class _Stopwatch:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._driver, self._index = plan.target.driver, plan.target.device.device_id
        self._timed = {
            each: [*map(self._with_timing, each._instructions)] for each in _plans_in(plan)
        }
        #: By task; copies have none.
        self._seconds: dict[Task | None, float] = defaultdict(float)
        self._calls: Counter[Task | None] = Counter()
        self._spans: list[Span] = []
        #: The time that has been given to some task so far.
        self._accounted = 0.0
        self._driver.synchronize(self._index)
        self._start = perf_counter()

    def watch(self, plan: Plan) -> Sequence[Any]:
        # A plan that a kernel runs for itself is part of that kernel's step.
        return self._timed.get(plan, plan._instructions)

    def _with_timing(self, instruction: Instruction) -> Instruction:
        timed = copy.copy(instruction)
        timed.run = self._timing(instruction.run, instruction.task)
        return timed

    def _timing(self, run: Callable[..., Any], task: Task | None) -> Callable[..., Any]:
        if task and task.step and not task.step.ops:
            task = None  # Converting halves counts as a copy.

        def timed(*arguments: Any) -> Any:
            start, before = perf_counter() - self._start, self._accounted
            results = run(*arguments)
            # A kernel may return as soon as its work is queued.
            self._driver.synchronize(self._index)
            end = perf_counter() - self._start
            self._record(task, start, end, nested=self._accounted - before)
            return results

        return timed

    def _record(self, task: Task | None, start: float, end: float, nested: float = 0.0) -> None:
        self._seconds[task] += end - start - nested
        self._accounted += end - start - nested
        self._calls[task] += 1
        if task is None or task.step is None:
            self._spans.append(Span("copy" if task is None else "shapes", start, end))
        else:
            self._spans.append(Span(task.node.label, start, end, task.step))

    def stop(self) -> Profile:
        total = perf_counter() - self._start
        # What follows the last step brings the results to the host, and into memory of their own.
        self._record(None, self._spans[-1].end if self._spans else total, total)
        tasks = list(_tasks_in(self._plan))
        return Profile(
            total,
            tuple(
                StepTime(task.step, task.node.label, self._seconds[task], self._calls[task])
                for task in tasks
                if task.step and task.step.ops
            ),
            copies=self._seconds[None],
            shapes=sum(self._seconds[task] for task in tasks if not task.step),
            overhead=total - self._accounted,
            spans=[Span("run", 0.0, total), *self._spans],
            simulated=getattr(self._driver, "simulated", None),
        )
