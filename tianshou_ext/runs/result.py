"""What `train` and `evaluate` return, and what a callback is given."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from tianshou_ext.runs.agent import Agent


class Result(dict[str, Any]):
    """A dict of measures, such as `return` and `success`, with the `agent` that scored them.

    `summary` holds the lines that the command line prints.
    """

    def __init__(self, measures: Mapping[str, Any], make_agent: Callable[[], Agent], summary: list[str]):
        super().__init__({name: value for name, value in measures.items() if name != "summary"})
        self._make_agent, self.summary = make_agent, summary

    @cached_property
    def agent(self) -> Agent:
        return self._make_agent()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the measures alone."""
        return dict, (dict(self),)
