#include "tests/emulator/ptx/memory.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/str_cat.h"

namespace meshwright::ptx {
namespace {

constexpr std::byte kGarbage{0xff};

bool isGlobal(uint64_t address) { return address >> 32; }

// The address of a table is a global one, and a call's parameters are local variables.
bool mayReach(Space named, Space actual) {
  return named == actual || named == Space::kGeneric ||
         (named == Space::kGlobal && actual == Space::kTable) ||
         (named == Space::kParameter && actual == Space::kLocal);
}

// With a size that the compiler knows, each is one instruction.
void copyElement(void* to, const void* from, uint32_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

Memory::Memory(const Kernel& kernel, const Tables& tables, std::span<const void* const> parameters,
               uint32_t threads, GlobalMemory& global)
    : kernel_(kernel),
      tables_(tables),
      threads_(threads),
      global_(global),
      parameters_(kernel.parameters.bytes),
      local_(size_t{threads} * kernel.local.bytes),
      shared_(kernel.shared.bytes) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Variable& parameter = kernel.parameters.list[i];
    std::memcpy(&parameters_[parameter.start], parameters[i], parameter.bytes);
  }
}

bool Memory::startBlock() {
  std::ranges::fill(local_, kGarbage);
  sharedHistory_.reset(shared_.size());
  const bool hasStamps = passBarrier();
  clock_.blockStart = clock_.phaseStart;
  return hasStamps;
}

bool Memory::passBarrier() {
  clock_.phaseStart = clock_.of(threads_);
  return clock_.phaseStart < std::numeric_limits<Stamp>::max() / 2;
}

void Memory::load(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const uint32_t size = instruction.type.bits / 8;
  const Row& bases = warp.input(instruction.base);
  forEachLane(lanes, [&](int lane) {
    const uint64_t address = bases[lane] + instruction.offset;
    const Access access = {instruction, warp, lane, address, size * instruction.count, false};
    const Place place = warp.memory->locate(access);
    if (!place.data) return;
    warp.memory->noteLoad(access, place);
    for (size_t i = 0; i < instruction.count; ++i) {
      uint64_t bits = 0;
      copyElement(&bits, place.data + i * size, size);
      warp.output(instruction.out[i])[lane] = extend(bits, instruction.type);
    }
  });
}

void Memory::store(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const uint32_t size = instruction.type.bits / 8;
  const Row& bases = warp.input(instruction.base);
  forEachLane(lanes, [&](int lane) {
    const uint64_t address = bases[lane] + instruction.offset;
    const Access access = {instruction, warp, lane, address, size * instruction.count, true};
    const Place place = warp.memory->locate(access);
    if (!place.data) return;
    std::array<std::byte, 16> value;
    for (size_t i = 0; i < instruction.count; ++i)
      copyElement(&value[i * size], &warp.input(instruction.in[i])[lane], size);
    warp.memory->noteStore(access, place, value.data());
    copyElement(place.data, value.data(), access.bytes);
  });
}

Memory::Place Memory::locate(const Access& access) {
  if (access.address & (access.bytes - 1)) return refuse(access, "which is misaligned");
  if (!isGlobal(access.address)) return locateVariable(access);
  if (!mayReach(access.instruction.space, Space::kGlobal))
    return refuse(access, "which is in another state space");
  GlobalPages::Page* page = global_.find(access.address);
  if (!page || access.address + access.bytes > page->address + page->bytes)
    return refuse(access, "which is out of bounds");
  const uint64_t offset = access.address - page->address;
  return {page->data + offset, page->history.cells(offset, access.bytes)};
}

Memory::Place Memory::locateVariable(const Access& access) {
  const uint64_t offset = access.address % (1 << Variable::kOffsetBits);
  const uint64_t index = (access.address >> Variable::kOffsetBits) % (1 << Variable::kIndexBits);
  const auto space =
      static_cast<Space>(access.address >> (Variable::kOffsetBits + Variable::kIndexBits));
  const Variables* variables = nullptr;
  std::byte* storage = nullptr;
  if (space == Space::kShared) {
    variables = &kernel_.shared;
    storage = shared_.data();
  } else if (space == Space::kLocal) {
    variables = &kernel_.local;
    storage = local_.data() + size_t{access.warp.firstThread + access.lane} * variables->bytes;
  } else if (space == Space::kParameter) {
    variables = &kernel_.parameters;
    storage = parameters_.data();
  } else if (space == Space::kTable) {
    variables = &tables_.variables;
    storage = const_cast<std::byte*>(tables_.data.data());
  }
  if (!variables || index >= variables->list.size())
    return refuse(access, "which is out of bounds");
  if (!mayReach(access.instruction.space, space))
    return refuse(access, "which is in another state space");
  const Variable& variable = variables->list[index];
  if (offset + access.bytes > variable.bytes)
    return refuse(access, absl::StrCat("which is out of the bounds of '", variable.name, "'"));
  if (access.bytes > variable.alignment)
    return refuse(access, absl::StrCat("for which '", variable.name, "' may be misaligned"));
  if (access.isStore && (space == Space::kParameter || space == Space::kTable))
    return refuse(access, "which is read-only");
  const size_t start = variable.start + offset;
  if (space != Space::kShared) return {storage + start};
  return {storage + start, sharedHistory_.cells(start, access.bytes)};
}

void Memory::noteLoad(const Access& access, const Place& place) {
  const Stamp now = clock_.of(access.warp.firstThread + access.lane);
  for (History::Cell& cell : place.cells) {
    if (!cell.writer) {
      if (!isGlobal(access.address)) refuse(access, "which is uninitialised shared memory");
    } else if (clock_.races(cell.writer, now)) {
      access.warp.fail(access.instruction, access.lane, describeRace(access, cell.writer, "wrote"));
    } else if (access.instruction.isNonCoherent) {
      refuse(access, "which this launch wrote, through the non-coherent cache");
    }
    cell.reader = clock_.merge(cell.reader, now);
  }
}

void Memory::noteStore(const Access& access, const Place& place, const std::byte* value) {
  const uint32_t thread = access.warp.firstThread + access.lane;
  const Stamp now = clock_.of(thread);
  for (size_t i = 0; i < place.cells.size(); ++i) {
    History::Cell& cell = place.cells[i];
    if (clock_.races(cell.reader, now))
      access.warp.fail(access.instruction, access.lane, describeRace(access, cell.reader, "read"));
    const Stamp writer = std::exchange(cell.writer, clock_.merge(cell.writer, now));
    if (!clock_.races(writer, now)) continue;
    const size_t size = access.bytes / place.cells.size();
    if (std::memcmp(place.data + i * size, value + i * size, size) == 0) continue;
    std::string race = describeRace(access, writer, "wrote another value to");
    if (isGlobal(access.address) && access.instruction.type.bits == 64) {
      contestedWords_.try_emplace((access.address + i * size) / 8 * 8,
                                  Fault{std::move(race), thread, access.instruction.line});
    } else {
      access.warp.fail(access.instruction, access.lane, std::move(race));
    }
  }
}

Fault Memory::finish() {
  // Threads may contest the second word of an index check's record, having set the first to 1.
  for (const auto& [address, fault] : contestedWords_) {
    GlobalPages::Page* page = global_.find(address - 8);
    if (!page || page->address + page->bytes < address) return fault;
    const uint64_t offset = address - 8 - page->address;
    uint64_t flag = 0;
    std::memcpy(&flag, page->data + offset, sizeof(flag));
    if (flag != 1 || !page->history.cells(offset, sizeof(flag))[0].writer) return fault;
  }
  global_.reportAccesses();
  return {};
}

std::string Memory::describe(const Access& access, std::string_view problem) const {
  return absl::StrCat(access.isStore ? "writes " : "reads ", access.bytes, " bytes at 0x",
                      absl::Hex(access.address), ", ", problem);
}

std::string Memory::describeRace(const Access& access, Stamp other, std::string_view verb) const {
  std::string who = absl::StrCat("thread ", other - clock_.of(0));
  if (other == clock_.several()) who = "other threads";
  if (clock_.isOfEarlierBlock(other)) who = "another block";
  return describe(access,
                  absl::StrCat("a race in ", isGlobal(access.address) ? "global" : "shared",
                               " memory: ", who, " ", verb, " them with no barrier between"));
}

Memory::Place Memory::refuse(const Access& access, std::string_view problem) const {
  access.warp.fail(access.instruction, access.lane, describe(access, problem));
  return {};
}

}  // namespace meshwright::ptx
