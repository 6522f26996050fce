"""The tool loop: the model makes one tool call per turn until `finish` passes the checks."""
