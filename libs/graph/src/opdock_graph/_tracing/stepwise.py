"""Run a body call by call, where it reads sizes that only its data tells."""

from collections.abc import Mapping, Sequence
from typing import Any

from opdock_core import Schema
from opdock_core.planning import Held, Stepwise
from opdock_graph._tracing.builder import Builder
from opdock_graph._tracing.python_operators import PythonOperators
from opdock_graph._tracing.subgraph_functions import trace_functions


class _Value(PythonOperators, Held):
    pass


class CallByCall(Stepwise):
    """Core's way, with Python's operators, and functions as subgraphs."""

    held = _Value

    def convert(
        self, schema: Schema, given: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Any]:
        inputs = super().convert(schema, given, keywords)
        if any(map(callable, keywords.values())):
            trace_functions(Builder(self.target), schema, inputs, keywords)
        return inputs
