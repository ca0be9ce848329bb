#pragma once

// Which ggml libraries a llama.cpp or ollama would load. Nothing is executed to find out.

#include <array>

#include "probes/host/installation.hpp"
#include "spec/served.hpp"

namespace fmoe {

constexpr std::array kGgmlPrograms = {"llama-server", "llama-cli", "ollama"};

// The program in that folder or its bin, or else the path itself. A library stands for its folder.
fs::path ggml_engine_at(const Tree& tree, fs::path path);

// `path` is a program or a folder of libraries. What stands in the way goes to `obstacle`.
GgmlInstallation read_ggml_installation(const Installation& installation, const fs::path& path);

// Its libraries for that family of GPU, such as "cuda", whether they are linked or are plug-ins.
std::vector<fs::path> ggml_libraries_for(const Tree& tree, const GgmlInstallation& ggml,
                                         const std::string& family);

}  // namespace fmoe
