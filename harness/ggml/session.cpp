#include "harness/ggml/session.hpp"

#include <sys/prctl.h>

#include "core/text.hpp"
#include "harness/ggml/block_session.hpp"
#include "harness/worker/host_report.hpp"

namespace fmoe::ggml {
namespace {

std::vector<GgmlGpu> gpus_of(const GgmlInstallation& installation, const std::string& plugin) {
  load_libraries(installation);
  const Api api;
  std::vector<GgmlGpu> gpus;
  for (Device* device : find_devices(api, installation, plugin).gpus)
    gpus.emplace_back(describe_gpu(api, device)).plugin = plugin;
  return gpus;
}

Message answer_request(const Message& request, std::unique_ptr<BlockSession>& session) {
  Message reply{{{"status", Status::pass}}};
  const Json& header = request.header;
  const std::string verb = header.at("do");
  if (verb == "list_gpus") {
    reply.header["gpus"] = gpus_of(header.at("ggml"), header.at("plugin"));
  } else if (verb == "open_layer") {
    const GgmlInstallation installation = header.at("ggml");
    load_libraries(installation);
    session = std::make_unique<BlockSession>(
        installation, header.contains("gpu") ? std::optional(header["gpu"].get<GgmlGpu>()) : std::nullopt);
  } else if (verb == "load") {
    session->load(request);
  } else if (verb == "forward") {
    reply.blobs = {session->forward(request.blobs.at(0).as<int32_t>(), header.at("mode"))};
  } else if (verb == "time") {
    reply.header["seconds"] = session->seconds(request.blobs.at(0).as<int32_t>(), header.at("tokens"));
  } else if (verb != "capture") {  // ggml captures by itself, during a call.
    throw std::logic_error("unknown request " + verb);
  }
  return reply;
}

// A kernel's fault shows as a wrong value, a bad status or the end of this process. Nothing else blames one.
Message answer_or_skip(const Message& request, std::unique_ptr<BlockSession>& session) {
  try {
    return answer_request(request, session);
  } catch (const Refused& refused) {
    return {{{"status", Status::skip}, {"detail", refused.what()}, {"refused", true}}};
  } catch (const ComputeFailed& failure) {
    return {{{"status", Status::fail}, {"detail", failure.what()}}};
  } catch (const std::bad_alloc&) {
    return {{{"status", Status::skip}, {"detail", "ggml is out of memory"}}};
  } catch (const std::exception& error) {
    return {{{"status", Status::skip}, {"detail", error.what()}}};
  }
}

}  // namespace
}  // namespace fmoe::ggml

namespace fmoe {

Command ggml_worker_command(const GgmlInstallation& installation, const std::string& gpu_plugin,
                            Variables variables) {
  // Without it, ggml starts a debugger on itself before it aborts.
  variables["GGML_NO_BACKTRACE"] = "1";
  if (!gpu_plugin.empty()) {
    // ollama puts its own copies of the vendor's libraries first.
    std::vector<std::string> folders = {installation.plugin_folder, fs::path(gpu_plugin).parent_path()};
    if (const auto more = variable("LD_LIBRARY_PATH")) folders.push_back(*more);
    variables["LD_LIBRARY_PATH"] = join(folders, ":");
  }
  return {{"/proc/self/exe", std::string(kGgmlWorkerFlag)}, variables};
}

int serve_as_ggml_worker() {
  prctl(PR_SET_NAME, "fmoe-doctor");
  explain_crashes_for_lack_of_memory();
  Channel channel(kWorkerDescriptor);
  std::unique_ptr<ggml::BlockSession> session;
  try {
    while (true) {
      Message reply = ggml::answer_or_skip(channel.receive(), session);
      if (session) {
        reply.header["built"] = session->built;
        reply.header["footprint"] = session->footprint();
      }
      channel.send(reply);
    }
  } catch (const ChannelClosed&) {
    return 0;
  }
}

}  // namespace fmoe
