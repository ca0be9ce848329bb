#include "probes/behaviour/worker.hpp"

#include "core/process.hpp"
#include "probes/behaviour/transfers.hpp"
#include "runtime/backend.hpp"

namespace fmoe {
namespace {

class OpenDevices {
 public:
  Device& at(const Json& request, int index) {
    std::unique_ptr<Device>& device = m_devices[index];
    if (!device)
      device =
          open_device({.backend = request.at("backend"), .index = index, .library = request.at("library")});
    device->make_current();
    return *device;
  }

 private:
  std::map<int, std::unique_ptr<Device>> m_devices;
};

Json try_one(const Json& request, OpenDevices& devices) {
  const std::string verb = request.at("do");
  Device& device = devices.at(request, request.at("index"));
  if (verb == "copies") return try_pinned_copies(device);
  if (verb == "bandwidth") return try_bandwidth(device);
  if (verb == "pin") return try_pinning(device, request.at("bound_mib"));
  if (verb == "peer")
    return try_peer_write(device, devices.at(request, request.at("peer")), request.at("peer"));
  throw std::logic_error("unknown request " + verb);
}

}  // namespace

int serve_as_probe_worker() {
  Channel channel(kWorkerDescriptor);
  OpenDevices devices;
  const auto answer = [&](const Json& request) -> Json {
    try {
      return {{"facts", try_one(request, devices)}};
    } catch (const std::exception& error) {
      return {{"error", error.what()}};
    }
  };
  try {
    while (true) channel.send({answer(channel.receive().header)});
  } catch (const ChannelClosed&) {
    return 0;
  }
}

}  // namespace fmoe
