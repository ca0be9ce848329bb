#pragma once

#include "core/files.hpp"
#include "spec/model.hpp"

namespace fmoe::models {

// By its name, or by its first bytes: ollama's files have no ending.
bool is_gguf_file(const fs::path& path);

// The one model among a folder's GGUF files. Throws UsageError if there are several.
std::optional<fs::path> gguf_file_in(const fs::path& folder);

// Throws UsageError unless llama.cpp's -m would open it: a file, and the first part if it is split.
void require_first_gguf_file(const fs::path& path);

// Reads the header, and those of the other parts of a split file. Throws UsageError with the cause.
Model read_gguf_files(const fs::path& path);

}  // namespace fmoe::models
