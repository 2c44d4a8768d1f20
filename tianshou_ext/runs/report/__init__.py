"""`eval --report`: one page that says why a policy fails."""
