"""Parses source files with tree-sitter: statements, comments and strings, and syntax errors."""
