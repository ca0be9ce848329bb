#pragma once

#include "suites/suite.hpp"

namespace fmoe {

// An installed engine whose kernels meet the same cases as ours. Its adapter is fmoe_worker/<name>.py.
struct Engine {
  std::string name;  // Of the package too.
  std::vector<Implementation> implementations;
  reference::Rounding (*rounding)(const Implementation&, const Json& shape);
  // False for a case of another kind altogether. Limits of a version are skips, which the adapter reports.
  bool (*takes)(const Implementation&, const Json& shape);
  // Its first use builds an extension, so its operation gets a worker of its own.
  bool (*is_slow_to_load)(const Implementation&) = [](const Implementation&) { return false; };
  bool compiles = false;    // Its time goes into compiling kernels, so its cases are spread over workers.
  std::string only_beside;  // An engine without which this one has nothing that we check.
};

Engine freetoken_engine();
Engine vllm_engine();
Engine sglang_engine();
Engine sgl_kernel_engine();
Engine torch_engine();
Engine transformer_engine();

const std::vector<Suite>& suites();
const Suite& suite_of(const std::string& op);
const std::vector<Engine>& engines();

// Best first within each operation.
std::vector<Implementation> own_implementations();

// Of every level, in the order that they run: for the presets, and for `model` too. They live as long as the
// process.
const std::vector<Case>& all_cases(const std::optional<Model>& model = std::nullopt);

reference::Rounding declared_rounding(const Implementation& implementation, const Json& shape);
const OwnPath& own_path_of(const std::string& op, const std::string& name);
bool is_case_for(const Implementation& implementation, const Case& test);

}  // namespace fmoe
