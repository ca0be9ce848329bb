#pragma once

#include <memory>

#include "doctor/setup.hpp"
#include "suites/case.hpp"

namespace fmoe {

// The ways to write a script, the easiest to read first.
enum class ScriptForm {
  one_call,    // Only the inputs that went wrong.
  every_call,  // The case's calls in their order, and again if the fault comes and goes.
  guarded,     // Those, through the check's own guards and poison.
};

// One thing that a script does.
struct ScriptStep {
  CaseId id;
  bool only_captured = false;  // A layer's graph for it exists, and is not replayed.
};

// One implementation that failed, on its device: a kernel, or an engine's layer.
class FaultSubject {
 public:
  virtual ~FaultSubject() = default;

  // On a worker that stays between cases. A case that is not valid, or not for it, is a skip.
  virtual CaseResult run(const CaseId& id) = 0;
  // Frees the device for a script.
  virtual void stop() = 0;
  virtual int most_tokens(int failing_tokens) const = 0;

  virtual std::vector<ScriptForm> script_forms() const = 0;
  // What the check ran before the failure, in the same process.
  virtual std::vector<ScriptStep> steps_before(const CaseResult& failure) const = 0;
  // Writes the data into `folder`, and returns the plan that fmoe_worker/reproducer/write.py reads. Null if
  // these steps cannot take that form.
  virtual Json write_data(const std::vector<ScriptStep>& steps, ScriptForm form, const fs::path& folder) = 0;

  // Cuts a layer's sizes down while `still_fails`. `restore_layer` undoes that, and says if there was a cut.
  virtual void shrink_layer(const std::function<bool()>& /*still_fails*/) {}
  // Gives a layer that is still large weights that grow from seeds, if it `still_fails` with those.
  virtual void seed_large_layer(const std::function<bool()>& /*still_fails*/) {}
  virtual bool restore_layer() { return false; }
  virtual std::string layer_summary() const { return ""; }
  virtual std::string first_wrong_stage(const CaseId&) { return ""; }
};

// These keep their references. They throw UsageError when the failure's implementation is not here.
std::unique_ptr<FaultSubject> kernel_subject(const Request& request, const Setup& setup, const Report& report,
                                             const CaseResult& failure);
std::unique_ptr<FaultSubject> layer_subject(const Request& request, const Setup& setup, const Report& report,
                                            const CaseResult& failure);

// The cases of the failure's implementation that passed on its device before it, in their order. A hunt lists
// few of its passes, but its repeat command then has the `named` cases.
std::vector<ScriptStep> passes_before(const Report& report, const std::vector<std::string>& named,
                                      const CaseResult& failure);

// With the settings that every script has: the device, and the variables of that engine which are set.
Json start_plan(const Target& target, const std::string& engine);

void save_tensors(const fs::path& file, const std::vector<NamedTensor>& tensors);

// A fault that strikes one call in 50 escapes this many once in 400 runs.
constexpr int kCallsForIntermittentFault = 300;

}  // namespace fmoe
