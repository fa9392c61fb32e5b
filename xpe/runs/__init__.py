"""What is to be run, and the folder that keeps what has been."""
