#include "suites/worker/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <list>

#include <fmt/format.h>

#include "runtime/shared_library.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"
#include "suites/worker/guarded_buffer.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(DeviceInfo, name, uuid, pci, arch, wave, bf16_tiles, exclusive, other_processes)
FMOE_DEFINE_JSON(DeviceList, api_version, devices)
FMOE_DEFINE_JSON(DeviceRequest, backend, index, wave, compilers, cache_directory)
FMOE_DEFINE_JSON(CodeOrigin, compiler, hash, rejected)

namespace {

constexpr size_t kGuardBytes = 16384;

// Ends a request with `skip` or `fail`. Unlike any other exception, it leaves the worker usable.
struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string& detail) : std::runtime_error(detail), status(status) {}
  Status status;
};

void require_intact(const std::list<GuardedBuffer>& buffers) {
  for (const GuardedBuffer& buffer : buffers) {
    if (const auto damage = buffer.find_damage()) throw Refusal(Status::fail, *damage);
  }
}

Json exported_operations(const std::string& path) {
  const SharedLibrary library(path);
  Json ops = Json::array();
  for (const Suite& suite : suites()) {
    if (suite.plugin_symbol != nullptr && library.find<void>(suite.plugin_symbol) != nullptr)
      ops.push_back(suite.op);
  }
  return ops;
}

class Session {
 public:
  explicit Session(const Json& request)
      : m_guard_bytes(request.value("guard_bands", true) ? kGuardBytes : 0) {
    const PlantedFault fault = request.contains("fault") ? find_fault(request["fault"]) : PlantedFault{};
    m_device = open_device(request.at("device"));
    m_stream = plant_fault(m_device->create_stream(), fault.runtime);
    if (request.contains("plugin")) {
      m_plugin.emplace(request["plugin"].get<std::string>());
    } else {
      m_launcher.emplace(*m_device, *m_stream, fault.kernel);
    }
  }

  Json code() const { return m_launcher ? Json(m_launcher->origins()) : Json::object(); }

  void begin(const Message& request) {
    m_graph.reset();
    m_call.reset();
    const auto signature = request.header.at("signature").get<Signature>();
    if (!request.blobs.empty() || signature.fixed.empty()) {
      m_fixed.clear();
      m_fixed = allocate(signature.fixed);
      write(m_fixed, request.blobs, 0);
    }
    m_call.emplace(Call{.inputs = allocate(signature.inputs), .outputs = allocate(signature.outputs)});
    for (const auto* group : {&m_fixed, &m_call->inputs, &m_call->outputs}) {
      for (const GuardedBuffer& buffer : *group) m_call->addresses.set(buffer.name(), buffer.address());
    }
    const Suite& suite = suite_of(request.header.at("op"));
    m_call->launch = m_plugin ? bind_plugin(*m_plugin, suite, request.header.at("shape"), *m_call)
                              : bind_own(suite, request.header, *m_call);
  }

  void capture() {
    // A null stream cannot be captured, so there a replay calls the plug-in again.
    if (m_plugin && m_stream->native_handle() == nullptr) return;
    m_stream->begin_capture();
    try {
      current_call().launch();
    } catch (const Refusal& refusal) {
      throw DeviceError(fmt::format("under graph capture, {}", refusal.what()));
    }
    m_graph = m_stream->end_capture();
  }

  Tensors call(const Tensors& inputs) {
    Call& call = current_call();
    const int turn = call.turns++;
    write(call.inputs, inputs, turn);
    for (auto* group : {&call.outputs, &call.scratch}) {
      for (GuardedBuffer& buffer : *group) buffer.poison(turn);
    }
    m_graph ? m_graph->replay() : call.launch();
    m_stream->synchronize();
    if (m_plugin) m_device->finish_foreign_work();
    for (const auto* group : {&call.outputs, &call.scratch, &call.inputs}) require_intact(*group);
    Tensors outputs;
    for (const GuardedBuffer& buffer : call.outputs) outputs.push_back(buffer.read());
    return outputs;
  }

  void end() const { require_intact(m_fixed); }

 private:
  struct Call {
    std::list<GuardedBuffer> inputs;
    std::list<GuardedBuffer> outputs;
    std::list<GuardedBuffer> scratch;
    Addresses addresses;
    std::function<void()> launch;
    int turns = 0;
  };

  Call& current_call() {
    if (!m_call) throw std::logic_error("no case has begun");
    return *m_call;
  }

  std::list<GuardedBuffer> allocate(const std::vector<TensorSpec>& specs) {
    std::list<GuardedBuffer> buffers;
    for (const TensorSpec& spec : specs) buffers.emplace_back(*m_device, *m_stream, spec, m_guard_bytes);
    return buffers;
  }

  static void write(std::list<GuardedBuffer>& buffers, const Tensors& contents, int turn) {
    size_t index = 0;
    for (GuardedBuffer& buffer : buffers) buffer.write(contents.at(index++), turn);
  }

  std::function<void()> bind_own(const Suite& suite, const Json& request, Call& call) {
    const auto path = std::ranges::find(suite.paths, request.at("impl").get<std::string>(),
                                        [](const OwnPath& own) { return own.implementation.name; });
    if (path == suite.paths.end()) throw std::logic_error("unknown implementation");
    const BoundPath bound = path->bind(m_device->info(), request.at("shape"));
    if (bound.unsupported) throw Refusal(Status::skip, *bound.unsupported);
    const auto words = static_cast<int64_t>(ceil_div<size_t>(bound.workspace_bytes, 4));
    call.scratch = allocate({{"workspace", DType::float32, {words}}});
    return [this, bound, &call] {
      bound.launch(m_launcher.value(), call.addresses, call.scratch.front().address());
    };
  }

  std::function<void()> bind_plugin(const SharedLibrary& plugin, const Suite& suite, const Json& shape,
                                    const Call& call) {
    return [this, &suite, shape, &call, function = plugin.require<void>(suite.plugin_symbol)] {
      const int result = suite.call_plugin(function, shape, call.addresses, m_stream->native_handle());
      if (result == 1) throw Refusal(Status::skip, "the plug-in declined this call");
      if (result != 0) throw Refusal(Status::fail, fmt::format("the plug-in returned error {}", result));
    };
  }

  size_t m_guard_bytes;
  std::unique_ptr<Device> m_device;
  std::unique_ptr<Stream> m_stream;
  std::optional<SharedLibrary> m_plugin;
  std::optional<Launcher> m_launcher;
  std::list<GuardedBuffer> m_fixed;
  std::optional<Call> m_call;
  std::unique_ptr<Graph> m_graph;
};

Message answer(const Message& request, std::unique_ptr<Session>& session) {
  const std::string verb = request.header.at("do");
  Message reply{{{"status", Status::pass}}};
  if (verb == "list_devices") {
    reply.header["list"] = list_devices(request.header.at("backend"));
  } else if (verb == "inspect_plugin") {
    reply.header["ops"] = exported_operations(request.header.at("plugin"));
  } else if (verb == "open") {
    session = std::make_unique<Session>(request.header);
    reply.header["code"] = session->code();
  } else if (!session) {
    throw std::logic_error("no device is open");
  } else if (verb == "begin") {
    session->begin(request);
  } else if (verb == "capture") {
    session->capture();
  } else if (verb == "call") {
    reply.blobs = session->call(request.blobs);
  } else if (verb == "end") {
    session->end();
  } else {
    throw std::logic_error("unknown request " + verb);
  }
  return reply;
}

Message answer_or_refuse(const Message& request, std::unique_ptr<Session>& session) {
  const auto refuse = [](Status status, const char* detail) {
    return Message{{{"status", status}, {"detail", detail}}};
  };
  try {
    return answer(request, session);
  } catch (const Refusal& refusal) {
    return refuse(refusal.status, refusal.what());
  } catch (const OutOfMemory& error) {
    return refuse(Status::skip, error.what());
  } catch (const std::exception& error) {
    return refuse(Status::crash, error.what());
  }
}

}  // namespace

Command native_worker_command() { return {{"/proc/self/exe", std::string(kWorkerFlag)}}; }

int serve_as_worker() {
  prctl(PR_SET_NAME, "fmoe-doctor");
  // Out of the way of a plug-in that writes to a low descriptor, and closed in its children.
  const int descriptor = fcntl(kWorkerDescriptor, F_DUPFD_CLOEXEC, 100);
  if (descriptor < 0) return 2;
  close(kWorkerDescriptor);
  Channel channel(descriptor);
  std::unique_ptr<Session> session;
  try {
    while (true) channel.send(answer_or_refuse(channel.receive(), session));
  } catch (const ChannelClosed&) {
    return 0;
  }
}

}  // namespace fmoe
