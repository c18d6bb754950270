"""A folder that checks the GPU back end on another machine. See docs/developing.md."""
