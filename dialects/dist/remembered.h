// Results that are worked out once in an MLIR context. A model repeats its layers, so few of the
// questions about its ops differ, while each answer costs more the more ranks there are.
#pragma once

#include <memory>
#include <mutex>

#include "dialects/mlir.h"

namespace meshwright::dist {

/// All that a result depends on. A pointer must be to something that lasts as long as the context.
class Facts {
 public:
  template <typename... Each>
  explicit Facts(const Each&... each) {
    add(each...);
  }

  template <typename... Each>
  void add(const Each&... each) {
    (append(each), ...);
  }

  ArrayRef<int64_t> numbers() const { return numbers_; }

 private:
  template <typename Fact>
  void append(const Fact& fact) {
    if constexpr (std::is_integral_v<Fact> || std::is_enum_v<Fact>) {
      numbers_.push_back(static_cast<int64_t>(fact));
    } else if constexpr (std::is_pointer_v<Fact>) {
      numbers_.push_back(reinterpret_cast<intptr_t>(fact));
    } else if constexpr (requires { fact.getAsOpaquePointer(); }) {
      append(fact.getAsOpaquePointer());
    } else {
      append(std::size(fact));
      for (const auto& element : fact) append(element);
    }
  }

  SmallVector<int64_t, 48> numbers_;
};

namespace detail {

struct Memory : StorageUniquer::BaseStorage {
  using KeyTy = ArrayRef<int64_t>;

  /// Gives the context room for these. The dialect does so when it is loaded.
  static void registerIn(MLIRContext* context);
  static Memory& of(MLIRContext* context, const Facts& facts);
  static Memory* construct(StorageUniquer::StorageAllocator& allocator, KeyTy key);
  bool operator==(KeyTy key) const { return key == facts; }

  KeyTy facts;
  std::once_flag once;
  std::shared_ptr<const void> result;
};

}  // namespace detail

/// What `compute` gave when this call first met these facts. It lasts as long as the context.
template <typename Compute>
const auto& remembered(MLIRContext* context, Facts facts, Compute compute) {
  using Result = decltype(compute());
  static char caller = 0;  // Each lambda has a type of its own, and so an address of its own here.
  facts.add(&caller);
  detail::Memory& memory = detail::Memory::of(context, facts);
  std::call_once(memory.once, [&] { memory.result = std::make_shared<const Result>(compute()); });
  return *static_cast<const Result*>(memory.result.get());
}

}  // namespace meshwright::dist
