"""From planned runs to their records."""
