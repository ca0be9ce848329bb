"""NVIDIA's Megatron-Core."""
