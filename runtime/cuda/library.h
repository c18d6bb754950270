// A shared library of NVIDIA's. It stays loaded, since such a library leaves threads behind.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace meshwright::cuda {

class Library {
 public:
  // Wherever the system's loader looks. An error holds only the loader's words.
  static absl::StatusOr<Library> open(const std::string& soname);
  // There, and then in CUDA_HOME and /usr/local/cuda.
  static absl::StatusOr<Library> openFromToolkit(const std::string& soname);

  // Leaves `function` null if the library lacks it.
  template <typename Function>
  void bind(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(find(symbol));
  }
  // An error if any bind() has failed.
  absl::Status checkComplete() const;

 private:
  Library(void* handle, std::string soname) : handle_(handle), soname_(std::move(soname)) {}

  void* find(const char* symbol);

  void* handle_;
  std::string soname_;
  const char* missing_ = nullptr;
};

// Expands `name` before quoting it, so that a macro for a versioned symbol takes effect.
#define MW_SYMBOL_TEXT(name) #name
#define MW_BIND_FUNCTION(name) library.bind(MW_SYMBOL_TEXT(name), api.name);

}  // namespace meshwright::cuda
