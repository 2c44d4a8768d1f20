"""The run folder: training into it, evaluating, and loading from it. It knows no family."""
