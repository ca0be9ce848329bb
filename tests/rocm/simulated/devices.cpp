#include <cstring>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "runtime/cpu/cpu_device.hpp"
#include "simulator.hpp"

namespace simulated {
namespace {

thread_local int current = 0;

Profile read_profile() {
  const std::map<std::string, Profile> releases = {
      {"6.3", {60342134, {"waits-run-at-once", "callbacks-lose-order"}}},
      {"7.2.4", {70253211, {"waits-run-at-once", "callbacks-lose-order", "nodes-unsupported"}}},
      {"7.14", {71460850, {"waits-run-at-once", "callbacks-lose-order", "nodes-keep-pointer"}}},
      {"10.0", {71500000}},
  };
  const std::vector<std::string> words =
      fmoe::split(fmoe::variable("FMOE_SIMULATED_HIP").value_or("10.0,gfx942"), ',');
  Profile result = releases.at(words.at(0));
  for (const std::string& word : std::span(words).subspan(1))
    (word.starts_with("gfx") ? result.targets : result.behaviours).push_back(word);
  return result;
}

const std::string& target_of(int device) {
  require(device >= 0 && device < std::ssize(profile().targets), hipErrorInvalidDevice);
  return profile().targets[device];
}

void write_text(char* destination, size_t size, const std::string& text) {
  require(text.size() < size);
  std::memcpy(destination, text.c_str(), text.size() + 1);
}

}  // namespace

const Profile& profile() {
  static const Profile instance = read_profile();
  return instance;
}

bool does(std::string_view behaviour) { return fmoe::contains(profile().behaviours, behaviour); }
int current_device() { return current; }

fmoe::Device& device() {
  static std::mutex mutex;
  static std::map<int, std::unique_ptr<fmoe::Device>> devices;
  const std::lock_guard lock(mutex);
  if (!devices[current]) devices[current] = fmoe::cpu::open_device(target_of(current));
  return *devices[current];
}

hipError_t call(const std::function<void()>& body) {
  try {
    body();
    return hipSuccess;
  } catch (const Failure& failure) {
    return failure.error;
  } catch (const fmoe::OutOfMemory&) {
    return hipErrorOutOfMemory;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return hipErrorLaunchFailure;
  }
}

}  // namespace simulated

using namespace simulated;

// How the doctor knows to say that its report is simulated.
extern "C" [[gnu::visibility("default")]] void fmoe_simulated_hip() {}

const char* hipGetErrorName(hipError_t error) {
#define NAME_OF(name) \
  { name, #name }
  static const std::map<hipError_t, const char*> names = {
      NAME_OF(hipErrorInvalidValue),   NAME_OF(hipErrorOutOfMemory),
      NAME_OF(hipErrorNoDevice),       NAME_OF(hipErrorInvalidDevice),
      NAME_OF(hipErrorNoBinaryForGpu), NAME_OF(hipErrorNotFound),
      NAME_OF(hipErrorLaunchFailure),  NAME_OF(hipErrorNotSupported),
      NAME_OF(hipErrorIllegalState),   NAME_OF(hipErrorStreamCaptureUnsupported)};
  return names.contains(error) ? names.at(error) : "hipErrorUnknown";
}

const char* hipGetErrorString(hipError_t) { return "from the simulated runtime"; }

hipError_t hipRuntimeGetVersion(int* version) {
  return call([&] { *version = profile().version; });
}

hipError_t hipInit(unsigned flags) {
  return call([&] {
    while (does("init-never-returns")) std::this_thread::sleep_for(std::chrono::hours(1));
    require(flags == 0);
    require(!profile().targets.empty(), hipErrorNoDevice);
  });
}

hipError_t hipGetDeviceCount(int* count) {
  return call([&] { *count = static_cast<int>(profile().targets.size()); });
}

hipError_t hipSetDevice(int device) {
  return call([&] {
    target_of(device);
    current = device;
  });
}

hipError_t hipCtxGetCurrent(hipCtx_t* context) {
  return call([&] { *context = reinterpret_cast<hipCtx_t>(&device()); });
}

hipError_t hipDeviceGetName(char* name, int size, hipDevice_t device) {
  return call([&] { write_text(name, size, "Simulated " + target_of(device)); });
}

hipError_t hipDeviceGetPCIBusId(char* id, int size, int device) {
  return call([&] { write_text(id, size, "FFFF:0" + std::to_string(device) + ":00.0"); });
}

// Consumer cards have none.
hipError_t hipDeviceGetUuid(hipUUID* uuid, hipDevice_t device) {
  return call(
      [&] { std::ranges::fill(uuid->bytes, target_of(device).starts_with("gfx9") ? 'a' + device : 0); });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return call([&] {
    require(attribute == hipDeviceAttributeWarpSize || attribute == hipDeviceAttributeCanUseStreamWaitValue);
    const int wave = target_of(device).starts_with("gfx9") ? 64 : 32;
    *value = attribute == hipDeviceAttributeWarpSize ? wave : static_cast<int>(!does("no-wait-values"));
  });
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t* properties, int device) {
  return call([&] {
    *properties = {};
    const std::string& target = target_of(device);
    write_text(properties->gcnArchName, sizeof properties->gcnArchName,
               target + (target.starts_with("gfx9") ? ":sramecc+:xnack-" : ""));
  });
}

// Each simulated device has its own streams, and no way to another's memory.
hipError_t hipDeviceCanAccessPeer(int* advertised, int, int) {
  return call([&] { *advertised = 0; });
}

hipError_t hipGetDevice(int* device) {
  return call([&] { *device = current; });
}
