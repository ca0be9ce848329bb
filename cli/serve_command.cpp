#include "cli/serve_command.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/draft_model.hpp"
#include "doctor/ggml_installation.hpp"
#include "spec/ggml_backends.hpp"
#include "spec/models/gguf_files.hpp"
#include "spec/models/ollama_store.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

void set_variables(const Variables& wanted) {
  for (const auto& [name, value] : process_variables()) {
    if (!wanted.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : wanted) setenv(name.c_str(), value.c_str(), 1);
}

// Our options may say what a command leaves unreadable, but a verdict must never be about another server.
void require_agreement(const Options& options, const Layout& stated) {
  const LayerOptions& given = options.layer;
  if ((given.tp > 0 && given.tp != stated.tp) || (given.ep && !stated.ep))
    throw UsageError("--tp and --ep differ from the command's own ranks; leave them out");
  if (options.model_as_given == stated.model || !options.model) return;
  std::string name;
  try {
    name = find_model(stated.model).name;
  } catch (const UsageError&) {
    return;
  }
  if (name != options.model->name)
    throw UsageError(fmt::format("--model is {}, but the command serves {}", options.model->name, name));
}

void choose_ggml(Options& options, const Model& model, ServeCommand& serve) {
  const std::string& path = options.layer.engine_path;
  if (!serve_options_of(serve.layout.engine).runs_on_ggml) {
    if (!path.empty())
      throw UsageError("--engine-path is for llama_cpp; --python finds " + serve.layout.engine);
    return;
  }
  serve.layout.ggml = find_ggml_installation(path, serve.program, model.source.is_ollamas);
  serve.switches = ggml_switches_among(process_variables());
  options.python = "none";
  if (model.source.is_ollamas) {
    for (const fs::path& adapter : models::ollama_adapters(options.model_as_given))
      serve.layout.arguments.insert(serve.layout.arguments.end(), {"--lora", adapter.string()});
  }
  // Another file may come to have the draft's name.
  if (const auto draft = unchecked_draft_model(serve.layout)) serve.layer_digest += draft->why;
}

// A configuration may name the back end, so two models with the same layer can run on different ones.
std::string backend_settings_of(const ModelSource& source) {
  if (source.config.empty()) return "";
  const Json values = parse_json(source.config, "the model's configuration").flatten();
  std::string settings;
  for (const auto& [key, value] : values.items()) {
    if (matches_any({"*expert*impl*", "*moe*impl*", "*expert*backend*", "*moe*backend*"}, key) &&
        !value.is_null())
      settings += key + dump_json(value);
  }
  return settings;
}

// Only where the command's own program would look.
Model model_of_command(const ServeCommand& command) {
  const std::string& name = command.layout.model;
  if (starts_ollama(command)) {
    if (auto model = models::read_ollama_model(name)) return *model;
    throw UsageError(fmt::format(
        "the command's model {} is not in ollama's store; pull it first, or set OLLAMA_MODELS", name));
  }
  if (serve_options_of(command.layout.engine).runs_on_ggml) models::require_first_gguf_file(name);
  return find_model(name);
}

}  // namespace

bool starts_ollama(const ServeCommand& command) { return fs::path(command.program).filename() == "ollama"; }

std::string how_to_name_its_model(const Invocation& invocation) {
  if (std::ranges::any_of(invocation.words,
                          [](const std::string& word) { return glob_match("*llama_cpp.server", word); }))
    return "give --engine llama_cpp --model FILE, and the folder of the llama_cpp package as --engine-path";
  const std::optional<ServeCommand> command = read_serve_command(invocation.words);
  if (!command || !command->layout.model.empty() || !serve_options_of(command->layout.engine).runs_on_ggml)
    return "";
  return "give --engine llama_cpp --model NAME before --";
}

void add_given_names(const Options& options, Report& report) {
  if (!options.serve || !options.serve->layout.ggml || !options.model) return;
  const fs::path given = options.model_as_given;
  Json& request = report.facts["request"];
  request["model"] =
      (options.model->source.is_ollamas || !given.has_filename() ? given : given.filename()).string();
  request["engine"] = options.serve->layout.ggml->is_ollama() ? "ollama" : options.serve->layout.engine;
}

std::optional<ServeCommand> serve_command_of(const Invocation& invocation) {
  std::optional<ServeCommand> command = read_serve_command(invocation.words);
  // What chooses an environment also chooses the program of that name.
  if (command && serve_options_of(command->layout.engine).runs_on_ggml && !invocation.obstacle.empty() &&
      !command->program.starts_with('/'))
    throw UsageError(invocation.obstacle + "; name " + command->program + " by its whole path");
  return command;
}

CommandVariables::CommandVariables(Variables wanted) {
  // They say where the record is.
  for (const char* name : {"FMOE_STATE_DIR", "XDG_STATE_HOME", "HOME"}) {
    if (m_own.contains(name)) wanted[name] = m_own.at(name);
  }
  set_variables(wanted);
}

CommandVariables::~CommandVariables() { set_variables(m_own); }

void choose_what_is_served(Options& options, const std::optional<ServeCommand>& command) {
  const LayerOptions& given = options.layer;
  if (!command && given.engine.empty()) {
    const bool names_layer_case =
        std::ranges::any_of(options.cases, [](const std::string& id) { return id.starts_with("layer/"); });
    if (!given.backend.empty() || names_layer_case)
      throw UsageError("--moe-backend and a layer's --case need --engine, or a serve command after --");
    if (!given.engine_path.empty() &&
        (!options.model || !options.model->layer.is_gguf() || options.is_partial()))
      throw UsageError("--engine-path needs --engine llama_cpp, or a GGUF --model with no filter");
    if (given != LayerOptions{} && (!options.model || options.is_partial()))
      throw UsageError(
          "--tp, --ep and --max-tokens need --engine, a serve command after --, or --model with no filter");
    return;
  }
  ServeCommand serve = command.value_or(ServeCommand{.layout = {.engine = given.engine}});
  Layout& layout = serve.layout;
  if (!given.engine.empty() && given.engine != layout.engine)
    throw UsageError(fmt::format("--engine is {}, but the command starts {}", given.engine, layout.engine));
  if (!options.model) {
    if (layout.model.empty())
      throw UsageError(command ? "the command names no model; give --model" : "--engine needs --model");
    options.model = model_of_command(serve);
    options.model_as_given = layout.model;
  }
  if (command && !layout.model.empty()) require_agreement(options, layout);
  layout.model = options.model->name;
  serve.layer_digest = digest_of(options.model->layer) + backend_settings_of(options.model->source);
  for (const MoeLayer& kind : options.model->other_layers) serve.layer_digest += digest_of(kind);
  if (given.tp > 0) layout.tp = given.tp;
  // One rank holds every expert either way.
  layout.ep = (layout.ep || given.ep) && layout.tp > 1;
  layout.trains = options.workload == "train" || serve_options_of(layout.engine).only_trains;
  if (given.max_tokens > 0) serve.max_tokens = given.max_tokens;
  serve.tries_every_backend = given.backend == "all";
  if (!given.backend.empty() && given.backend != "all") serve.backend = given.backend;
  choose_ggml(options, *options.model, serve);
  options.serve = serve;
}

int as_the_serve_command(Options options, const std::function<int(const Options&)>& body) {
  if (options.command.empty()) {
    choose_what_is_served(options, std::nullopt);
    return body(options);
  }
  const Invocation invocation = read_command(options.command, process_variables());
  const CommandVariables as_the_command(invocation.variables);
  const std::optional<ServeCommand> command = serve_command_of(invocation);
  if (!command && options.layer.engine.empty()) {
    const std::string advice = how_to_name_its_model(invocation);
    throw UsageError("the command after -- starts no server that is known, as `vllm serve MODEL` does; " +
                     (advice.empty() ? "give --engine and --model" : advice));
  }
  if (options.python.empty() && !invocation.obstacle.empty())
    throw UsageError(invocation.obstacle + "; name the command's interpreter with --python");
  if (options.python.empty()) options.python = invocation.interpreter;
  choose_what_is_served(options, command);
  return body(options);
}

}  // namespace fmoe
