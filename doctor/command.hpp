#pragma once

// What a command line that `run` is to start would really run. Nothing is executed to find out.

#include <vector>

#include "core/environment.hpp"

namespace fmoe {

struct Invocation {
  // The Python that it leads to: named outright, behind a console script such as `vllm`, or behind `env`, a
  // wrapper or a shell script. Empty when none shows.
  std::string interpreter;
  std::string obstacle;            // Why it leads to a Python that cannot be told, if so.
  Variables variables;             // As that interpreter will see them.
  std::vector<std::string> words;  // The command's, and those of the shell text and scripts that it runs.
};

Invocation read_command(const std::vector<std::string>& command, const Variables& variables);

// Whether it starts that package: by its console script, or by `-m`.
bool starts_package(const Invocation& invocation, const std::string& package);

// Whether each of `required`, a flag alone or with its value, is in force. The last mention counts.
bool has_arguments(const Invocation& invocation, const std::vector<std::string>& required);

}  // namespace fmoe
