#include "spec/served.hpp"

#include "core/text.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(GgmlInstallation, path, libraries, plugin_folder, gpu_plugins, takes_options)
FMOE_DEFINE_JSON(GgmlGpu, name, family, description, pci, integrated, plugin)

std::string start_words(const Variables& variables, const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const auto& [name, value] : variables) words.emplace_back(name).append("=").append(value);
  words.insert(words.end(), arguments.begin(), arguments.end());
  return join(words, " ");
}

void to_json(Json& json, const Served& value) {
  json = {{"device", value.device},
          {"engine", value.engine},
          {"model", value.model},
          {"tp", value.tp},
          {"ep", value.ep},
          {"backend", value.backend},
          {"default", value.is_default},
          {"eager", value.eager},
          {"status", value.status},
          {"reason", value.reason},
          {"arguments", value.arguments},
          {"variables", value.variables},
          {"version", value.version},
          {"kernel", value.kernel},
          {"inputs", value.inputs},
          {"passed", value.passed},
          {"max_tokens", value.max_tokens},
          {"covers_default_tokens", value.covers_default_tokens}};
  if (value.cut_short && value.status == ServedStatus::fail) json["cut_short"] = true;
}

void from_json(const Json& json, Served& value) {
  value = {.device = json.at("device"),
           .engine = json.at("engine"),
           .model = json.at("model"),
           .tp = json.at("tp"),
           .ep = json.at("ep"),
           .backend = json.at("backend"),
           .is_default = json.at("default"),
           .status = json.at("status")};
  FMOE_READ_OPTIONAL(eager, reason, arguments, variables, version, kernel, inputs, passed, max_tokens,
                     covers_default_tokens, cut_short)
}

}  // namespace fmoe
