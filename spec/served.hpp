#pragma once

// What a server would run, and what a check of its MoE layer found. docs/layer.md describes the JSON.

#include <string>
#include <vector>

#include "core/environment.hpp"
#include "core/json_fields.hpp"
#include "core/names.hpp"

namespace fmoe {

constexpr int kMostLayerTokens = 1 << 18;
constexpr int kMostRanks = 256;

// The ggml that a llama.cpp or ollama runs on.
struct GgmlInstallation {
  std::string path;                    // Of the program, or of a folder of libraries.
  std::vector<std::string> libraries;  // In an order to load them in.
  std::string plugin_folder;
  std::vector<std::string> gpu_plugins;  // ollama's, of which it loads one at a time. The best is first.
  bool takes_options = false;            // Those of llama.cpp's programs.
  std::string obstacle;                  // Why its libraries are not known, if so.

  bool is_ollama() const { return path == "ollama" || path.ends_with("/ollama"); }
};

FMOE_DECLARE_JSON(GgmlInstallation);

// A GPU, as ggml lists it.
struct GgmlGpu {
  std::string name;    // Such as "CUDA0".
  std::string family;  // "cuda", "hip", "vulkan", or another in lower case.
  std::string description;
  std::string pci;  // Empty if ggml does not say.
  bool integrated = false;
  std::string plugin;  // The one of `gpu_plugins` that lists it, if any.
};

FMOE_DECLARE_JSON(GgmlGpu);

// The part of a block whose weights stay in the host's memory, beside a GPU.
enum class OnCpu { nothing, experts, block };
FMOE_NAMES(OnCpu, "nothing", "experts", "block")

// One engine's way of spreading one model, whichever back end runs it.
struct Layout {
  std::string engine;
  std::string model;
  int tp = 1;
  bool ep = false;
  std::vector<std::string>
      arguments;  // The rest of the command, but for options that cannot reach the layer.
  std::optional<GgmlInstallation> ggml;  // In place of a Python environment, for an engine that runs on ggml.
  bool trains = false;                   // Its gradients are judged too.
};

enum class ServedStatus { pass, fail, unavailable, unverified };
FMOE_NAMES(ServedStatus, "pass", "fail", "unavailable", "unverified")

// One back end of one layout, on one device.
struct Served {
  std::string device;
  std::string engine;
  std::string model;
  int tp = 1;
  bool ep = false;
  std::string backend;      // Empty when the engine never got as far as choosing.
  bool is_default = false;  // The engine chooses it by itself.
  bool eager = false;       // The engine was started without graphs.
  ServedStatus status = ServedStatus::unverified;
  std::string reason;
  std::vector<std::string> arguments;  // They make the engine run it.
  Variables variables;
  std::string version;  // Of the engine.
  std::string kernel;
  std::string inputs;  // The quantiser of the experts' inputs whose bound it met.
  int passed = 0;
  int max_tokens = 0;
  bool covers_default_tokens = false;  // `max_tokens` is the engine's own longest batch.
  bool cut_short = false;              // It failed, and some of its cases were then not run.
  std::map<int, double> microseconds;  // By tokens. `bench` measures them, and they are never saved.

  // The implementation's part of its case ids.
  std::string impl() const {
    return engine + "." + (backend.empty() ? "default" : backend) + (eager ? "+eager" : "");
  }
};

FMOE_DECLARE_JSON(Served);

// What must be added to a command, for people: "NAME=1 --option value".
std::string start_words(const Variables& variables, const std::vector<std::string>& arguments);

// What a user is about to start.
struct ServeCommand {
  Layout layout;
  std::string layer_digest;  // Tells models apart that share a name.
  std::string backend;       // Empty for the engine's own choice.
  bool eager = false;
  int max_tokens = 0;  // Zero for the engine's own.
  bool tries_every_backend = false;
  std::string program;  // The word that starts the server, if there is a command.
  Variables switches;   // Those of its variables that turn off a part of ggml.

  Served untried(const std::string& device) const {
    return {.device = device,
            .engine = layout.engine,
            .model = layout.model,
            .tp = layout.tp,
            .ep = layout.ep,
            .backend = backend,
            .is_default = backend.empty(),
            .eager = eager};
  }
};

}  // namespace fmoe
