"""The process that confines one command in a copy sandbox and kills all its descendants at the end.

It starts for each command as a top-level package, so it imports few modules and none from `crew`.
"""
