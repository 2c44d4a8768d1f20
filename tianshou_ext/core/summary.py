"""A result in words. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Any


def describe_rate(result: Mapping[str, Any], name: str = "success", label: str = "95% interval ") -> str:
    """Such as "0.87 (95% interval 0.79 to 0.92)". A rate that was declared, and not counted, has none."""
    low, high = result.get(f"{name}_low"), result.get(f"{name}_high")
    return f"{result[name]:.2f}" + ("" if low is None else f" ({label}{low:.2f} to {high:.2f})")


def describe_result(result: Mapping[str, Any]) -> str:
    """The entries that any run or evaluation may have, on one line."""
    parts = [f"success {describe_rate(result)}"] if "success" in result else []
    if "success_last" in result and result["success_last"] != result["success"]:
        parts.append(f"at the last step {describe_rate(result, 'success_last', label='')}")
    if "return" in result:
        parts.append(f"return {result['return']:.4g} ± {result['return_std']:.2g}")
        parts.append(f"length {result['length']:.0f}")
    if "takeovers" in result:
        parts.append(f"a person took over in {result['takeovers']:.0%} of the episodes")
    parts += [f"{name.replace('_', ' ')} {x:.4g}" for name, x in result.items() if name.endswith("_return")]
    parts += [f"validation {name} {value:.3g}" for name, value in result.get("validation", {}).items()]
    return ", ".join(parts) or "done"


def describe_tasks(result: Mapping[str, Any]) -> list[str]:
    """A line for each task, if there are several."""
    tasks = result.get("tasks", {})
    return [f"  {name!r}, {one['episodes']} episodes: {describe_result(one)}" for name, one in tasks.items()]


def describe_action_errors(errors: Mapping[str, float]) -> str:
    return (
        "the action error is {action_error:.3g}; a constant action gives {constant_action_error:.3g}, "
        "and repeating the previous recorded action {previous_action_error:.3g}"
    ).format(**errors)


def summary_of(result: Mapping[str, Any]) -> list[str]:
    """The lines to print for a `result.json`. It need not hold them, as a script's does not."""
    return result.get("summary") or [describe_result(result)]
