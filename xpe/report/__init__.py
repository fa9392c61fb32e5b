"""From run records to verdicts, tables and plots. It needs no model, no data and no torch."""
