#include "cli/serve_command.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

void set_variables(const Variables& wanted) {
  for (const auto& [name, value] : process_variables()) {
    if (!wanted.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : wanted) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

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
    options.model = find_model(layout.model);
    options.model_as_given = layout.model;
  }
  layout.model = options.model->name;
  serve.layer_digest = digest_of(options.model->layer);
  for (const MoeLayer& kind : options.model->other_layers) serve.layer_digest += digest_of(kind);
  if (given.tp > 0) layout.tp = given.tp;
  // One rank holds every expert either way.
  layout.ep = (layout.ep || given.ep) && layout.tp > 1;
  if (given.max_tokens > 0) serve.max_tokens = given.max_tokens;
  serve.tries_every_backend = given.backend == "all";
  if (!given.backend.empty() && given.backend != "all") serve.backend = given.backend;
  options.serve = serve;
}

int as_the_serve_command(Options options, const std::function<int(const Options&)>& body) {
  if (options.command.empty()) {
    choose_what_is_served(options, std::nullopt);
    return body(options);
  }
  const Invocation invocation = read_command(options.command, process_variables());
  const CommandVariables as_the_command(invocation.variables);
  const std::optional<ServeCommand> command = read_serve_command(invocation.words);
  if (!command && options.layer.engine.empty())
    throw UsageError(
        "the command after -- starts no server that is known, as `vllm serve MODEL` does; give --engine and "
        "--model");
  if (options.python.empty() && !invocation.obstacle.empty())
    throw UsageError(invocation.obstacle + "; name the command's interpreter with --python");
  if (options.python.empty()) options.python = invocation.interpreter;
  choose_what_is_served(options, command);
  return body(options);
}

}  // namespace fmoe
