#pragma once

// What `check`, `status`, `env` and `run` take from the command after "--".

#include "cli/options.hpp"
#include "doctor/command.hpp"

namespace fmoe {

// While it lives, this process has the variables that the command will have, such as those that `env` sets.
class CommandVariables {
 public:
  explicit CommandVariables(Variables wanted);
  CommandVariables(const CommandVariables&) = delete;
  CommandVariables& operator=(const CommandVariables&) = delete;
  ~CommandVariables();

 private:
  Variables m_own = process_variables();
};

// Sets `options.serve` and `options.model` from --engine and its companions, or else from `command`. An
// option that was given outranks the command. Throws UsageError.
void choose_what_is_served(Options& options, const std::optional<ServeCommand>& command);

// Runs `body` with the interpreter, the variables and the layout of the command, if there is one.
int as_the_serve_command(Options options, const std::function<int(const Options&)>& body);

bool starts_ollama(const ServeCommand& command);

// What to tell of a command that loads models into ggml and has no layout here. Empty for any other.
std::string how_to_name_its_model(const Invocation& invocation);

// For a layer on ggml, whose results know the model only by a digest: what the user calls it and its engine.
void add_given_names(const Options& options, Report& report);

// As `read_serve_command`, and also throws UsageError if it cannot be told which program that is.
std::optional<ServeCommand> serve_command_of(const Invocation& invocation);

}  // namespace fmoe
