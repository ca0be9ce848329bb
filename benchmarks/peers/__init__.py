"""What measure_performance.py runs in the engines' own Pythons."""
