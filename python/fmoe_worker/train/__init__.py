"""A block's training steps: the Python counterpart of harness/training_runner.cpp."""
