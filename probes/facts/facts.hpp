#pragma once

// The facts that rules are matched against. They come from files and variables, with nothing loaded or run.
// A fact that could not be read is left out, and `unknown` says why. docs/findings.md lists them.

#include "probes/host/host.hpp"

namespace fmoe {

// `targets` replace those that files suggest for the host's GPUs.
Json installation_facts(const Installation& installation, const Host& host,
                        const std::vector<std::string>& targets);

// Each path that told us nothing, with the reason.
Json unknown_facts(const Installation& installation);

Json system_facts(const Installation& installation, const Host& host);
Json nvidia_facts(const Installation& installation, const Host& host, const Json& pci);
Json amd_facts(const Installation& installation, bool beside_nvidia);
// The keys packages, environment, torch, triton and freetoken.
Json package_facts(const Installation& installation);
Json freetoken_facts(const Installation& installation, const Json& torch, const Json& triton);
// Whether FreeToken is the only engine here that could use this module or distribution, and leaves it alone.
bool is_passed_over(const Installation& installation, const std::string& package);
// These two read the facts gathered before them.
Json toolchain_facts(const Installation& installation, const Json& facts);
Json extension_facts(const Installation& installation, const Json& facts);

// The llama.cpp and ollama on PATH, llama-cpp-python, and the one at `named` unless that is empty.
Json ggml_facts(const Installation& installation, const Json& facts, const std::string& named);

// Under each variable's bin folder, on PATH, then in `usual`.
std::optional<fs::path> find_tool(const Installation& installation, const std::string& name,
                                  std::initializer_list<const char*> variables = {},
                                  const char* usual = nullptr);

// What running that name or path would start. A relative path, which only the engine's folder decides, is
// given back as it is.
std::optional<fs::path> find_program(const Installation& installation, const std::string& name);

// Whether the file holds those words. A snapshot keeps the answer, and none of the text.
bool mentions(const Tree& tree, const fs::path& file, const std::string& word);

// For facts that rest on what a snapshot leaves out, such as other variables and packages. A snapshot keeps
// the answer, and gives null if the release that took it did not ask.
Json kept_whole(const Installation& installation, const std::string& key,
                const std::function<Json()>& gather);

template <typename T>
void set_if_known(Json& facts, const char* name, const std::optional<T>& value) {
  if (value) facts[name] = *value;
}

}  // namespace fmoe
