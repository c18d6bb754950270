"""Packs the build folder's wheel/ into a wheel. It runs in the Python that the wheel is for."""
