#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "formats/dtype.hpp"
#include "reference/rounding.hpp"
#include "spec/case_id.hpp"

namespace fmoe {

struct TensorSpec {
  std::string name;
  DType dtype = DType::int32;
  std::vector<int64_t> shape;
  bool pinned = false;  // In host memory.

  size_t element_bytes() const;
  size_t bytes() const;
};

struct Signature {
  std::vector<TensorSpec> fixed;   // Inputs too large to change between calls.
  std::vector<TensorSpec> inputs;  // New contents at the same addresses, every call.
  std::vector<TensorSpec> outputs;
  std::string fixed_key;  // Equal keys mean equal contents, so a worker may keep them.

  size_t bytes() const;
};

FMOE_DECLARE_JSON(TensorSpec);
FMOE_DECLARE_JSON(Signature);

using Tensors = std::vector<Buffer>;

struct NamedTensor {
  TensorSpec spec;
  Buffer content;
};

template <typename T>
NamedTensor named_tensor(const std::string& name, DType dtype, std::vector<int64_t> shape,
                         const std::vector<T>& values) {
  return {{name, dtype, std::move(shape)}, Buffer::of(values)};
}

// A case's inputs and the judge of its outputs, shared by every implementation and device.
class Trial {
 public:
  virtual ~Trial() = default;

  // Nothing when the outputs are right for that input set. Thread-safe.
  virtual std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                           reference::Rounding rounding) = 0;
  // Works out beforehand what `judge` will need. Thread-safe.
  virtual void expect(reference::Rounding) {}
  // Where outputs that `judge` refused are wrong.
  virtual ErrorMap locate(size_t /*set*/, const Tensors& /*outputs*/, reference::Rounding) { return {}; }

  // What a script with none of our references needs to judge that input set: the tensors that
  // fmoe_worker/reproducer/script/judges.py reads. None where no script can.
  virtual std::vector<NamedTensor> right_answer(size_t /*set*/, reference::Rounding) { return {}; }

  // Whether the outputs may have other sizes than the signature's, which `judge` then checks.
  virtual bool judges_sizes(reference::Rounding) const { return false; }

  Tensors fixed;
  std::vector<Tensors> input_sets;
};

// Where a case is affordable.
enum class Reach {
  everywhere,
  not_emulated,  // On a GPU, and for what runs natively on the cpu back end: plug-ins and CPU experts.
  gpu,
};

// Who meets a case below the deep level. An engine compiles for each new shape, so it is spared most of them.
enum class Audience { all, not_engines };

struct Case {
  std::string op;
  std::string parameters;  // The last part of a case id.
  Level level = Level::standard;
  Reach reach = Reach::everywhere;
  int calls = 0;                 // Zero for one call with each input set.
  bool fresh_processes = false;  // Its replay repeats in new processes.
  std::vector<std::string> models;
  bool listed = true;                // Otherwise it runs only when its id is given.
  bool with_its_model = false;       // --model runs it, whatever the level.
  bool too_slow_to_emulate = false;  // Even for --model.
  Audience audience = Audience::all;
  int handshakes = 0;  // In one call.
  Json shape;          // What the worker is told.
  Signature signature;
  // Inputs derive from the run's seed and the parameters, and from nothing else.
  std::function<std::unique_ptr<Trial>(uint64_t run_seed, const std::string& parameters)> prepare;

  std::string id(const std::string& impl, Mode mode) const;
};

// For a generated case, whose shape a list may have already.
void add_unless_listed(Case test, Reach reach, Audience audience, std::vector<Case>& all);

// Servers capture a graph for every batch size up to some limit, and kernels switch paths among them. Adds
// `make(tokens)` for each size that `all` does not have yet.
void add_batch_sizes(int most_tokens, const std::function<Case(int tokens)>& make, std::vector<Case>& all);

// The calls of an endurance case. A fault that strikes one call in 50 escapes both modes once in 30,000 runs.
constexpr int kEnduranceCalls = 256;

// The largest E and T of any case id. docs/contracts.md has the other ranges.
constexpr int kMostCaseExperts = 16384;
constexpr int kMostCaseTokens = 1 << 24;

// Case::calls, as the last parameter of an id, which leaves out zero.
std::string print_calls(int calls);
int parse_calls(const Parameters& parameters);

}  // namespace fmoe
