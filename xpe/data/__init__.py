"""The tasks' data, as tables and as the arrays that a model reads."""
