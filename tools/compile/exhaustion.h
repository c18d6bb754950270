// How the compiler's tools end when the system denies them something.
#pragma once

namespace meshwright {

/// Makes a lack of memory or of threads end the tool with a message and the status 1, and a limit
/// on the size of files show as an error of the write. Call it first, with a literal.
void reportExhaustion(const char* tool);

}  // namespace meshwright
