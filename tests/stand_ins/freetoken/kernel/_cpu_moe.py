"""Its presence says that the CPU executor was built."""
