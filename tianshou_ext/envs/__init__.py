"""Environment wrappers and bundled tasks."""
