"""A person who steers an environment, or takes over from a policy: by a function or by a device."""
