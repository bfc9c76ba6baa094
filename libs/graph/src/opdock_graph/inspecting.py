"""What the front door needs to look into a model or a session."""

import importlib
from typing import TYPE_CHECKING

from opdock_graph._ir.type_names import describe, tensor_type_name
from opdock_graph._session.observing import (
    graph_of,
    inferred_outputs,
    model_files,
    outline_of,
    plan_afresh,
    run_checked,
    run_timed,
    serialised,
    why_unstored,
)
from opdock_graph._session.source import Unread

if TYPE_CHECKING:
    from opdock_graph._planning.survey import Part, Survey, SurveyedStep, survey
    from opdock_graph._session.profile import Span
else:

    def __getattr__(name):
        """A session that runs a stored plan needs none of these."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "_session.profile" if name == "Span" else "_planning.survey"
        return getattr(importlib.import_module(f"opdock_graph.{home}"), name)


__all__ = [
    "Part",
    "Span",
    "Survey",
    "SurveyedStep",
    "Unread",
    "describe",
    "graph_of",
    "inferred_outputs",
    "model_files",
    "outline_of",
    "plan_afresh",
    "run_checked",
    "run_timed",
    "serialised",
    "survey",
    "tensor_type_name",
    "why_unstored",
]
