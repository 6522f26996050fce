"""Tool namespaces. A tool's signature is its schema, and its docstring is sent to the model."""
