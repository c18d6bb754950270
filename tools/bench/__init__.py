"""Times training steps in turns with PyTorch and JAX. See docs/performance.md."""
