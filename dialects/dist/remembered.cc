#include "dialects/dist/remembered.h"

namespace meshwright::dist::detail {

void Memory::registerIn(MLIRContext* context) {
  context->getAttributeUniquer().registerParametricStorageType<Memory>();
}

Memory& Memory::of(MLIRContext* context, const Facts& facts) {
  return *context->getAttributeUniquer().get<Memory>({}, facts.numbers());
}

Memory* Memory::construct(StorageUniquer::StorageAllocator& allocator, KeyTy key) {
  auto* memory = new (allocator.allocate<Memory>()) Memory;
  memory->facts = allocator.copyInto(key);
  return memory;
}

}  // namespace meshwright::dist::detail
