"""What a finished run can do: predict new rows, or leave as an adapter."""
