"""The implementation of `tools/dev`. It runs on the system's Python, with no packages."""
