#pragma once

// The part of ggml's C interface that a block needs, from libraries that the process has loaded. ggml has no
// stable ABI, so its structures stay opaque and no operation is named by its number.

#include <cstdint>
#include <memory>
#include <stdexcept>

namespace fmoe::ggml {

// This ggml, or the way that it is started, is beyond the worker. No kernel is to blame.
struct Undrivable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Context;
struct Graph;
struct Registration;
struct Device;
struct Backend;
struct BufferType;
struct Allocation;
struct Scheduler;

// The start of a tensor. llama.cpp itself sets `buffer`, to ask whether a kind of buffer suits a weight.
struct Tensor {
  int type;
  Allocation* buffer;
};

struct InitParameters {
  size_t bytes;
  void* memory;
  bool no_alloc;
};

constexpr int kF32 = 0;
constexpr int kF16 = 1;
constexpr int kI32 = 26;
constexpr int kBf16 = 30;
constexpr int kCpuDevice = 0;
constexpr int kDiscreteGpu = 1;
constexpr int kWeightsUsage = 1;

// An address that takes the type of the function pointer that it is given to.
struct Symbol {
  void* address;

  template <typename Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Function*>(address);
  }
};

// Both put "ggml_" before the name. The second throws Undrivable in place of a null.
Symbol if_present(const char* name);
Symbol required(const char* name);

struct Api {
  using Unary = Tensor*(Context*, Tensor*);
  using Binary = Tensor*(Context*, Tensor*, Tensor*);
  using Ternary = Tensor*(Context*, Tensor*, Tensor*, Tensor*);
  using Reshape4d = Tensor*(Context*, Tensor*, int64_t, int64_t, int64_t, int64_t);

  const char* (*version)() = if_present("version");
  Context* (*init)(InitParameters) = required("init");
  void (*free)(Context*) = required("free");
  size_t (*tensor_overhead)() = required("tensor_overhead");
  size_t (*graph_overhead)() = required("graph_overhead");
  Tensor* (*new_tensor)(Context*, int type, int dimensions, const int64_t*) = required("new_tensor");
  Tensor* (*set_name)(Tensor*, const char*) = required("set_name");
  size_t (*nbytes)(const Tensor*) = required("nbytes");
  void (*set_input)(Tensor*) = required("set_input");
  void (*set_output)(Tensor*) = required("set_output");
  Graph* (*new_graph)(Context*) = required("new_graph");
  void (*build_forward_expand)(Graph*, Tensor*) = required("build_forward_expand");

  Unary* cont = required("cont");
  Unary* relu = required("relu");
  Unary* sigmoid = required("sigmoid");
  Unary* soft_max = required("soft_max");
  Unary* sqr = required("sqr");
  Unary* sum_rows = required("sum_rows");
  Binary* add = required("add");
  Binary* div = required("div");
  Binary* get_rows = required("get_rows");
  Binary* mul = required("mul");
  Binary* mul_mat = required("mul_mat");
  Binary* swiglu_split = required("swiglu_split");
  Ternary* mul_mat_id = required("mul_mat_id");
  Ternary* set_rows = required("set_rows");
  Reshape4d* repeat_4d = required("repeat_4d");
  Reshape4d* reshape_4d = required("reshape_4d");
  Tensor* (*scale)(Context*, Tensor*, float) = required("scale");
  Tensor* (*clamp)(Context*, Tensor*, float, float) = required("clamp");
  Tensor* (*view_4d)(Context*, Tensor*, int64_t, int64_t, int64_t, int64_t, size_t, size_t, size_t,
                     size_t offset) = required("view_4d");
  Tensor* (*view_2d)(Context*, Tensor*, int64_t, int64_t, size_t, size_t offset) = required("view_2d");
  // `top_k` was a sort and a view until the sort got a name of its own.
  Tensor* (*argsort_top_k)(Context*, Tensor*, int) = if_present("argsort_top_k").address != nullptr
                                                         ? required("argsort_top_k")
                                                         : required("top_k");
  // These two came with MXFP4, on whose number an older ggml would abort.
  Ternary* add_id = required("add_id");
  Tensor* (*swiglu_oai)(Context*, Tensor*, Tensor*, float alpha, float limit) = required("swiglu_oai");
  // Only routing by groups needs it.
  Tensor* (*fill)(Context*, Tensor*, float) = if_present("fill");

  const char* (*reg_name)(Registration*) = required("backend_reg_name");
  size_t (*reg_dev_count)(Registration*) = required("backend_reg_dev_count");
  Device* (*reg_dev_get)(Registration*, size_t) = required("backend_reg_dev_get");
  void* (*reg_get_proc_address)(Registration*, const char*) = required("backend_reg_get_proc_address");
  Registration* (*dev_backend_reg)(Device*) = required("backend_dev_backend_reg");
  const char* (*dev_name)(Device*) = required("backend_dev_name");
  const char* (*dev_description)(Device*) = required("backend_dev_description");
  void (*dev_get_props)(Device*, void* properties) = required("backend_dev_get_props");
  int (*dev_type)(Device*) = required("backend_dev_type");
  Backend* (*dev_init)(Device*, const char*) = required("backend_dev_init");
  void (*backend_free)(Backend*) = required("backend_free");
  BufferType* (*dev_host_buffer_type)(Device*) = required("backend_dev_host_buffer_type");
  BufferType* (*dev_buffer_type)(Device*) = required("backend_dev_buffer_type");
  bool (*dev_supports_op)(Device*, const Tensor*) = required("backend_dev_supports_op");
  const char* (*buft_name)(BufferType*) = required("backend_buft_name");
  bool (*buft_is_host)(BufferType*) = required("backend_buft_is_host");
  Allocation* (*buft_alloc_buffer)(BufferType*, size_t) = required("backend_buft_alloc_buffer");
  Allocation* (*alloc_tensors)(Context*, BufferType*) = required("backend_alloc_ctx_tensors_from_buft");
  void (*buffer_set_usage)(Allocation*, int) = required("backend_buffer_set_usage");
  void (*buffer_free)(Allocation*) = required("backend_buffer_free");
  void (*tensor_set)(Tensor*, const void*, size_t offset, size_t bytes) = required("backend_tensor_set");
  void (*tensor_get)(const Tensor*, void*, size_t offset, size_t bytes) = required("backend_tensor_get");
  Scheduler* (*sched_new)(Backend**, BufferType**, int count, size_t nodes, bool parallel,
                          bool offloads) = required("backend_sched_new");
  void (*sched_reset)(Scheduler*) = required("backend_sched_reset");
  void (*sched_set_tensor_backend)(Scheduler*, Tensor*,
                                   Backend*) = required("backend_sched_set_tensor_backend");
  // ollama's own. It decides there whether graphs are captured, and whether a GPU borrows the CPU's weights.
  void (*sched_set_batch_size)(Scheduler*, int) = if_present("backend_sched_set_batch_size");
  bool (*sched_alloc_graph)(Scheduler*, Graph*) = required("backend_sched_alloc_graph");
  int (*sched_graph_compute)(Scheduler*, Graph*) = required("backend_sched_graph_compute");
  void (*sched_free)(Scheduler*) = required("backend_sched_free");
};

// ggml's default size of a graph, which is far more than a block needs.
constexpr size_t kMostNodes = 2048;

using OwnedContext = std::unique_ptr<Context, void (*)(Context*)>;
using OwnedAllocation = std::unique_ptr<Allocation, void (*)(Allocation*)>;

// For one graph and its tensors, but not their data.
OwnedContext new_context(const Api& api);

}  // namespace fmoe::ggml
