#include "runtime/cpu/kernel_library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {

absl::StatusOr<std::shared_ptr<const KernelLibrary>> KernelLibrary::load(
    const program::Program& program) {
  std::shared_ptr<KernelLibrary> library(new KernelLibrary);
  if (program.kernels().empty()) return library;

  constexpr const char* kName = "meshwright-kernels";
  library->image_ = FileDescriptor(memfd_create(kName, MFD_CLOEXEC));
  if (!library->image_.isOpen()) return fileError("create the memory file", kName);
  MW_RETURN_IF_ERROR(library->image_.write(asBytes(program.kernel_image()), kName));
  // Kernels may call libm without naming it, and an embedder may have loaded it privately.
  static void* const mathLibrary = dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  static_cast<void>(mathLibrary);
  const std::string path = absl::StrCat("/proc/self/fd/", library->image_.get());
  library->handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library->handle_ == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot load the program's kernels: ", dlerror(), "; compile it again on this machine"));
  }
  for (const program::Kernel& kernel : program.kernels()) {
    void* address = dlsym(library->handle_, kernel.symbol().c_str());
    if (address == nullptr) {
      return invalidInput("the program lacks the code of its kernel '", kernel.symbol(),
                          "'; compile it again");
    }
    library->kernels_.push_back({reinterpret_cast<decltype(LoadedKernel::function)>(address),
                                 kernel.work_items(), kernel.item_cost()});
  }
  return library;
}

KernelLibrary::~KernelLibrary() {
  if (handle_ != nullptr) dlclose(handle_);
}

}  // namespace meshwright::cpu
