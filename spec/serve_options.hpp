#pragma once

// How an engine's server is started, from its python/fmoe_worker/engines/NAME/serve.json.

#include <map>
#include <optional>

#include "spec/served.hpp"

namespace fmoe {

// Each list has an option's spellings, the one to suggest first.
struct ServeOptions {
  std::string engine;
  std::vector<std::vector<std::string>> commands;  // The words that start its server.
  bool runs_on_cpu = false;
  bool takes_gguf = false;   // Besides safetensors.
  bool trains = false;       // Its folder has a train.py.
  bool only_trains = false;  // So it has no layer to check under another workload.
  std::string module;        // That shows it to be installed. Its own name, unless that is a namespace.
  bool runs_on_ggml =
      false;  // It takes GGUF models alone, and harness/ggml builds its layer in place of a layer.py.
  std::vector<std::string> model;
  std::vector<std::string> tp;
  std::vector<std::string> ep;
  std::vector<std::string> ep_ranks;  // In place of the switch: how many ranks share out the experts.
  std::vector<std::string> max_tokens;
  std::vector<std::string> backend;
  std::map<std::string, std::vector<std::string>> backend_switches;  // In place of that option, by back end.
  std::vector<std::string> eager;                                    // A switch, or "--option=value".
  std::vector<std::string> eager_together;  // Switches that together mean `eager`, and are suggested instead.
  std::vector<std::string> hides_settings;  // With one of these, the command no longer says what will run.
  // Globs over options that cannot reach the layer: with a value, and without. Every other option counts as
  // part of the layout, so one that we do not know is never taken for harmless.
  std::vector<std::string> harmless;
  std::vector<std::string> harmless_switches;

  // What to add to a command for that back end, which may be empty, and for eager mode.
  std::vector<std::string> arguments_for(const std::string& backend_name, bool is_eager) const;
};

std::vector<std::string> serving_engine_names();
const ServeOptions& serve_options_of(const std::string& engine);

// Nothing unless the words start a known server. Its `layout.model` is as the command names it. Throws
// UsageError for a value that cannot be read.
std::optional<ServeCommand> read_serve_command(const std::vector<std::string>& words);

}  // namespace fmoe
