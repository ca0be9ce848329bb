#pragma once

#include <CLI/CLI.hpp>

namespace fmoe {

// For bash, zsh or fish. It is read off the parser, so it cannot fall behind.
std::string completion_script(const CLI::App& app, const std::string& shell);

}  // namespace fmoe
