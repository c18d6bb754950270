#include "frontend/import/bounded_file.h"

#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

absl::StatusOr<std::shared_ptr<const MappedFile>> openBounded(const std::string& path,
                                                              int64_t mostBytes,
                                                              std::string_view remedy) {
  MW_ASSIGN_OR_RETURN(auto file, MappedFile::open(path));
  if (std::ssize(file->bytes()) <= mostBytes) return file;
  return invalidInput("'", path, "' has ", file->bytes().size(), " bytes, and the limit is ",
                      formatBytes(mostBytes), "; ", remedy);
}

}  // namespace meshwright
