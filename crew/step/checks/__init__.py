"""The check stage: runs check commands in a sandbox and evaluates their results."""
