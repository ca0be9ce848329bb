#include "reports/stack.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

const Json& object_in(const Json& object, const char* key) {
  static const Json none = Json::object();
  const auto found = object.find(key);
  return found != object.end() && found->is_object() ? *found : none;
}

// Those that the first screen names, in its order.
Stack headline_parts(const Report& report) {
  Stack parts = {{"CUDA driver", fact(report, "/cuda/api_version"), true},
                 {"HIP", fact(report, "/hip/api_version"), true},
                 {"ROCm", fact(report, "/hip/rocm_version"), true}};
  for (const std::string& package : shown_packages(Shown::always))
    parts.push_back({package, fact(report, fmt::format("/packages/{}/version", package)), true});
  // The facts leave out an engine that has only a layer, such as transformers.
  for (const Served& served : report.served) {
    if (!served.version.empty() && std::ranges::count(parts, served.engine, &StackPart::name) == 0)
      parts.push_back({served.engine, served.version, true});
  }
  return parts;
}

Stack device_parts(const Report& report) {
  std::vector<std::string> names;
  std::vector<std::string> evidence;
  std::vector<std::string> compilers;
  for (const DeviceReport& device : report.devices) {
    add_once(names, device.arch.empty() ? device.name : fmt::format("{} ({})", device.name, device.arch));
    add_once(evidence, device.evidence);
    for (const Json& program : device.code) {
      // Without the library's path, which differs between equal hosts.
      const std::string compiler = text_in(program, "compiler");
      add_once(compilers, compiler.substr(0, compiler.find(" (/")));
    }
  }
  return {{"GPU", join(names, ", "), true},
          {"GPU count", report.devices.empty() ? "" : std::to_string(report.devices.size())},
          {"evidence", join(evidence, ", "), true},
          {"compiler", join(compilers, ", ")},
          {"NVIDIA driver", fact(report, "/gpus/nvidia_driver")},
          {"amdgpu driver", fact(report, "/gpus/amd_driver")}};
}

}  // namespace

const Json& any_fact(const Report& report, const std::string& pointer) {
  static const Json absent;
  const Json::json_pointer path(pointer);
  return report.facts.contains(path) ? report.facts[path] : absent;
}

std::string fact(const Report& report, const std::string& pointer) {
  const Json& value = any_fact(report, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

Stack stack_of(const Report& report) {
  Stack stack = {{"injected fault", join(report.injected, ", "), true}};
  for (const Stack& parts : {headline_parts(report), device_parts(report)})
    stack.insert(stack.end(), parts.begin(), parts.end());
  const Json& variables = object_in(report.facts, "variables");
  for (const auto& item : variables.items())
    stack.push_back({"$" + item.key(), text_in(variables, item.key().c_str())});
  const std::ptrdiff_t named = std::ssize(stack);
  for (const auto& package : object_in(report.facts, "packages").items()) {
    if (std::ranges::count(stack.begin(), stack.begin() + named, package.key(), &StackPart::name) == 0)
      stack.push_back({package.key(), text_in(package.value(), "version")});
  }
  const bool ran = !report.devices.empty();
  stack.insert(stack.end(), {{"Python", fact(report, "/python/version")},
                             {"OS", fact(report, "/host/os")},
                             {"kernel", fact(report, "/host/kernel")},
                             {"CPU", fact(report, "/host/cpu")},
                             {"fmoe-doctor", report.written_by},
                             {"level", ran ? name_of(report.level) : ""},
                             {"seed", report.seed != 0 ? std::to_string(report.seed) : ""},
                             {"partial run", ran && report.partial ? "yes" : "", true}});
  return stack;
}

std::vector<StackChange> changes_between(const Stack& before, const Stack& after) {
  Variables was;
  for (const StackPart& part : before) was[part.name] = part.value;
  std::vector<StackChange> changes;
  const auto compare = [&](const std::string& name, const std::string& now) {
    const std::string then = std::exchange(was[name], "");
    if (then != now) changes.push_back({name, then.empty() ? "none" : then, now.empty() ? "none" : now});
  };
  for (const StackPart& part : after) compare(part.name, part.value);
  for (const StackPart& part : before) compare(part.name, "");
  return changes;
}

std::string describe_stack_changes(const std::vector<StackChange>& changes, size_t most) {
  std::vector<std::string> parts;
  for (const StackChange& change : changes) {
    if (parts.size() < most)
      parts.push_back(fmt::format("{} {} -> {}", change.name, change.before, change.after));
  }
  return join(parts, ", ") +
         (changes.size() > most ? fmt::format(" and {} more", changes.size() - most) : "");
}

std::string stack_in_brief(const Report& report) {
  std::vector<std::string> parts;
  for (const StackPart& part : headline_parts(report)) {
    if (!part.value.empty()) parts.push_back(part.name + " " + part.value);
  }
  return join(parts, ", ");
}

}  // namespace fmoe
