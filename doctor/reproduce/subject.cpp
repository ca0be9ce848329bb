#include "doctor/reproduce/subject.hpp"

#include "core/text.hpp"
#include "spec/engine.hpp"
#include "suites/layer/safetensors.hpp"

namespace fmoe {

std::vector<ScriptStep> passes_before(const Report& report, const std::vector<std::string>& named,
                                      const CaseResult& failure) {
  std::vector<ScriptStep> steps;
  if (report.hunt) {
    for (const std::string& id : named) {
      if (id != failure.id) steps.push_back({parse_case_id(id)});
    }
    return steps;
  }
  for (const CaseResult& result : report.cases) {
    if (result.device != failure.device || result.impl != failure.impl) continue;
    if (result.id == failure.id) break;
    if (result.status == Status::pass) steps.push_back({parse_case_id(result.id)});
  }
  return steps;
}

Json start_plan(const Target& target, const std::string& engine) {
  Variables variables;
  if (const auto known = std::ranges::find(engines(), engine, &Engine::name); known != engines().end()) {
    for (const auto& [name, value] : process_variables()) {
      for (const std::string& pattern : known->variables) {
        if (glob_match(pattern, name)) variables[name] = value;
      }
    }
  }
  const bool on_gpu = target.request.backend != "cpu";
  return {{"engine", engine},
          {"settings",
           {{"DEVICE", on_gpu ? "cuda:" + std::to_string(target.request.index) : "cpu"},
            {"VARIABLES", variables}}}};
}

void save_tensors(const fs::path& file, const std::vector<NamedTensor>& tensors) {
  SafetensorsWriter writer;
  for (const auto& [spec, content] : tensors) writer.declare(spec.name, spec.dtype, spec.shape);
  writer.create_lasting(file);
  for (const auto& [spec, content] : tensors) writer.write(spec.name, content.as<const std::byte>());
}

}  // namespace fmoe
