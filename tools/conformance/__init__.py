"""Runs test cases that others wrote through the built tools."""
