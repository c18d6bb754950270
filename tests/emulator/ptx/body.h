#pragma once

#include "tests/emulator/ptx/code.h"
#include "tests/emulator/ptx/declarations.h"
#include "tests/emulator/ptx/tokens.h"

namespace meshwright::ptx {

// Decodes `entry` into `kernel`, with every call inlined. A failure is left in `tokens`.
void decodeBody(const Function& entry, const ModuleScope& scope, Tokens& tokens, Kernel& kernel);

}  // namespace meshwright::ptx
