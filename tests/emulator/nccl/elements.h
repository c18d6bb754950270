// NCCL's data types and reductions.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "tests/emulator/nccl/room.h"

namespace meshwright::emulator {

uint64_t elementBytes(ncclDataType_t type);

// Combines `values` into `total`, which is as long.
void reduce(ncclDataType_t type, ncclRedOp_t reduction, std::span<std::byte> total,
            const std::byte* values);

// "ncclAllReduce (sum) of 4 float32"
std::string describe(const Signature& signature);

}  // namespace meshwright::emulator
