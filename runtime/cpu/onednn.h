// What the CPU's matmuls and convolutions share of oneDNN.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <deque>
#include <initializer_list>
#include <mutex>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>
#include <vector>

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/thread_pool.h"

namespace meshwright::cpu::onednn {

absl::Status check(dnnl_status_t status);

// Owns an object of oneDNN's C interface.
template <typename T, dnnl_status_t (*kDestroy)(T*)>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (object_ != nullptr) kDestroy(object_);
  }

  T* get() const { return object_; }
  T** receive() { return &object_; }

 private:
  T* object_ = nullptr;
};

using MemoryDescriptor = Handle<dnnl_memory_desc, dnnl_memory_desc_destroy>;
// The implementation that oneDNN has picked for a problem.
using Choice = Handle<dnnl_primitive_desc, dnnl_primitive_desc_destroy>;

// Whether it is the slow reference code.
bool isReference(const Choice& choice);

// For float32 and the 16-bit floats.
dnnl_data_type_t typeOf(program::DataType type);
// Whether the processor has instructions for products of that 16-bit type. oneDNN also has code
// that imitates them, which is slower than float32's.
bool multiplies(program::DataType half);

// Held while primitives are made. One rank fills oneDNN's cache and the others find their primitive
// there. It also shows that order to ThreadSanitizer, which cannot see into the library.
std::mutex& creationLock();

// A rank's pool, or the calling thread alone, as oneDNN wants to see it.
class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(ThreadPool* pool) : pool_(pool) {}

  int get_num_threads() const override { return pool_ != nullptr ? pool_->size() : 1; }
  bool get_in_parallel() const override { return busy_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& job) override;

  // oneDNN keeps this limit per thread, and sizes its work and scratch space by it.
  absl::Status announceSize() const;
  void* asArgument() { return static_cast<threadpool_iface*>(this); }

 private:
  ThreadPool* const pool_;
  bool busy_ = false;
};

// Where primitives run. One thread at a time uses it.
class Context {
 public:
  // With no `pool` they run on the calling thread.
  explicit Context(ThreadPool* pool) : pool_(pool) {}
  absl::Status initialize();

  dnnl_engine_t engine() const { return engine_.get(); }
  // Full precision, a fixed order of sums, and the caller's scratch space.
  const_dnnl_primitive_attr_t attributes() const { return attributes_.get(); }
  absl::Status execute(const_dnnl_primitive_t primitive,
                       const std::vector<dnnl_exec_arg_t>& arguments);

 private:
  PoolAdapter pool_;
  Handle<dnnl_engine, dnnl_engine_destroy> engine_;
  Handle<dnnl_stream, dnnl_stream_destroy> stream_;
  Handle<dnnl_primitive_attr, dnnl_primitive_attr_destroy> attributes_;
};

// oneDNN's own cache gives equal primitives one copy of the code, whichever rank asks.
class Primitive {
 public:
  explicit Primitive(Context& context) : context_(context) {}
  // `roles` are oneDNN's names for the tensors, such as DNNL_ARG_SRC.
  absl::Status initialize(const Choice& choice, std::initializer_list<int> roles);

  size_t scratchBytes() const { return scratchBytes_; }
  // `tensors` are in the order of `roles`.
  absl::Status run(std::initializer_list<const void*> tensors, std::byte* scratch);

 private:
  Context& context_;
  Handle<dnnl_primitive, dnnl_primitive_destroy> primitive_;
  std::deque<Handle<dnnl_memory, dnnl_memory_destroy>> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;  // The scratch space is last.
  size_t scratchBytes_ = 0;
};

inline const_dnnl_memory_desc_t layoutOf(const Choice& choice, int role) {
  return dnnl_primitive_desc_query_md(choice.get(), dnnl_query_exec_arg_md, role);
}

}  // namespace meshwright::cpu::onednn
