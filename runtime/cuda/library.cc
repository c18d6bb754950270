#include "runtime/cuda/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace meshwright::cuda {

absl::StatusOr<Library> Library::open(const std::string& soname) {
  void* handle = dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return absl::NotFoundError(dlerror());
  return Library(handle, soname);
}

absl::StatusOr<Library> Library::openFromToolkit(const std::string& soname) {
  absl::StatusOr<Library> library = open(soname);
  if (library.ok()) return library;
  for (const char* root :
       std::initializer_list<const char*>{std::getenv("CUDA_HOME"), "/usr/local/cuda"}) {
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"/lib64/", "/lib/"}) {
      if (auto found = open(absl::StrCat(root, folder, soname)); found.ok()) return found;
    }
  }
  return library;
}

void* Library::find(const char* symbol) {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr && missing_ == nullptr) missing_ = symbol;
  return address;
}

absl::Status Library::checkComplete() const {
  if (missing_ == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("'", soname_, "' has no function ", missing_, "; install a newer version"));
}

}  // namespace meshwright::cuda
