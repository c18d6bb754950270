# Makes the wheel. `tools/dev package` adds the Python that the wheel is for.
channels: [conda-forge]
dependencies:
  - patchelf
  - wheel
