#include "probes/host/python.hpp"

#include "core/error.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr double kSecondsToAnswer = 60;

constexpr const char* kQuery = R"(import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json, os, platform, site
stream = os.fdopen(3, "r+b", 0)
size = int.from_bytes(stream.read(4), "little")
request = b""
while len(request) < size:
    request += stream.read(size - len(request))
def find(name):
    try:
        return importlib.util.find_spec(name)
    except ImportError:  # The parent of a dotted name is missing.
        return None
specs = {name: find(name) for name in json.loads(request)["engines"]}
later = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
reply = json.dumps({
    "version": platform.python_version(),
    "path": sys.path + [entry for entry in later if entry not in sys.path],
    "engines": {name: os.path.dirname(spec.origin) for name, spec in specs.items() if spec and spec.origin},
    "blobs": []}).encode()
stream.write(len(reply).to_bytes(4, "little") + reply)
)";

}  // namespace

FMOE_DEFINE_JSON(PythonEnvironment, executable, version, path, engines, error)

std::string find_interpreter(const std::string& option) {
  if (option == "none") return "";
  if (!option.empty()) {
    if (const auto path = find_program(option)) return *path;
    throw UsageError("--python " + option + ": no such program");
  }
  std::vector<std::string> candidates;
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = variable(name)) candidates.push_back(*prefix + "/bin/python");
  }
  candidates.insert(candidates.end(), {"python3", "python"});
  for (const std::string& candidate : candidates) {
    if (const auto path = find_program(candidate)) return *path;
  }
  return "";
}

PythonEnvironment probe_python(const std::string& executable, const std::vector<std::string>& engines) {
  PythonEnvironment python{.executable = executable};
  if (executable.empty()) return python;
  try {
    WorkerProcess interpreter({{executable, "-c", kQuery}});
    const Json reply = interpreter.request({{{"engines", engines}}}, deadline_in(kSecondsToAnswer)).header;
    reply.at("version").get_to(python.version);
    reply.at("path").get_to(python.path);
    reply.at("engines").get_to(python.engines);
  } catch (const WorkerLost& lost) {
    python.error = lost.what();
  } catch (const Json::exception&) {
    python.error = "its answer makes no sense";
  }
  return python;
}

}  // namespace fmoe
