#pragma once

// Which llama.cpp or ollama the options or the command mean.

#include "spec/served.hpp"

namespace fmoe {

// `given` is the value of --engine-path, and `program` that of the command; either may be empty. With
// neither, it is the first on PATH, and ollama comes first for one of ollama's models. Throws UsageError if
// what was named is not there, or the two disagree.
GgmlInstallation find_ggml_installation(const std::string& given, const std::string& program,
                                        bool prefers_ollama);

}  // namespace fmoe
