# Apart from the build environment because clang-tidy 22 conflicts with MLIR 21's packages.
channels: [conda-forge]
dependencies:
  - clang-tools=22
  - clang=22
  - ruff
