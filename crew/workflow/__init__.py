"""The state machine of a step and the values that it works on. It does no I/O."""
