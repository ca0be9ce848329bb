#include "harness/ggml/api.hpp"

#include <dlfcn.h>

#include <string>

namespace fmoe::ggml {

// In the order that the engine's own calls resolve in, so a preloaded library comes first here too.
Symbol if_present(const char* name) { return {dlsym(RTLD_DEFAULT, (std::string("ggml_") + name).c_str())}; }

Symbol required(const char* name) {
  const Symbol symbol = if_present(name);
  if (symbol.address == nullptr)
    throw Undrivable(std::string("its ggml has no ggml_") + name +
                     ", so it is older or newer than we can drive");
  return symbol;
}

OwnedContext new_context(const Api& api) {
  return {api.init({kMostNodes * api.tensor_overhead() + api.graph_overhead(), nullptr, true}), api.free};
}

}  // namespace fmoe::ggml
