#include "harness/worker/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <list>
#include <thread>

#include <fmt/format.h>

#include "core/random.hpp"
#include "harness/obstacles.hpp"
#include "harness/worker/guarded_buffer.hpp"
#include "harness/worker/host_report.hpp"
#include "harness/worker/limits.hpp"
#include "harness/worker/shared_device.hpp"
#include "harness/worker/timer.hpp"
#include "harness/worker/usage.hpp"
#include "runtime/shared_library.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(DeviceInfo, name, uuid, pci, arch, memory_bytes, wave, bf16_tiles, exclusive,
                 other_processes, simulated)
FMOE_DEFINE_JSON(DeviceList, api_version, devices, error, too_old)
FMOE_DEFINE_JSON(DeviceRequest, backend, index, like, library, compilers, cache_directory, only_lists)
FMOE_DEFINE_JSON(CodeOrigin, compiler, hash, rejected)

namespace {

constexpr size_t kGuardBytes = 16384;

void require_intact(const std::list<GuardedBuffer>& buffers) {
  for (const GuardedBuffer& buffer : buffers) {
    refuse_if(buffer.find_damage(), Status::fail);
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

class PluginBinding final : public GraphBinding {
 public:
  PluginBinding(Stream& stream, std::function<int()> function)
      : GraphBinding(stream), m_function(std::move(function)) {}

  void capture() override {
    // A null stream cannot be captured, so there a replay calls the plug-in again.
    if (m_stream.native_handle() == nullptr) return;
    try {
      GraphBinding::capture();
    } catch (const Refusal& refusal) {
      throw DeviceError(fmt::format("under graph capture, {}", refusal.what()));
    }
  }

 private:
  void launch() override {
    errno = 0;
    const int result = m_function();
    if (result != 0 && errno == ENOMEM && memory_is_limited()) throw std::bad_alloc();
    if (result == 1 && m_has_run)
      throw Refusal(Status::fail, "the plug-in declined a shape that it has just run");
    m_has_run = true;
    if (result == 1) throw Refusal(Status::skip, "the plug-in declined this call");
    if (result != 0) throw Refusal(Status::fail, fmt::format("the plug-in returned error {}", result));
  }

  std::function<int()> m_function;
  bool m_has_run = false;
};

class Session {
 public:
  // Without a `shared` device, it is alone in its process.
  Session(const Json& request, SharedDevice* shared)
      : m_guard_bytes(request.value("guard_bands", true) ? kGuardBytes : 0) {
    const PlantedFault fault = request.contains("fault") ? find_fault(request["fault"]) : PlantedFault{};
    if (request.contains("handshake")) m_handshake = ChosenHandshake{request["handshake"]};
    m_orders = Random(request.value("order_seed", uint64_t{0}));
    if (shared != nullptr) {
      std::unique_ptr<SharedDevice::View> view = shared->view(request.at("device"));
      m_view = view.get();
      m_device = std::move(view);
    } else {
      m_device = open_device(request.at("device"));
    }
    m_stream = plant_fault(m_device->create_stream(), fault.runtime);
    m_staging.emplace(*m_device, m_stream->native_handle() != nullptr || shared != nullptr);
    // Without guard bands, each buffer is an allocation for compute-sanitizer to watch.
    if (m_guard_bytes > 0) m_arena = std::make_unique<MirroredArena>(*m_device, *m_stream);
    if (request.contains("plugin")) {
      m_plugin.emplace(request["plugin"].get<std::string>());
    } else {
      m_launcher.emplace(*m_device, *m_stream, fault.kernel);
    }
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    try {
      // Another session may be given this one's memory.
      if (m_view != nullptr) m_stream->synchronize();
    } catch (const DeviceError&) {
      return;
    }
  }

  size_t free_bytes() const {
    return m_device->info().memory_bytes - std::min(m_device->info().memory_bytes, m_device->used_memory());
  }
  Json code() const { return m_launcher ? Json(m_launcher->origins()) : Json::object(); }

  void begin(const Json& request, Channel& channel) {
    m_call.reset();
    const auto signature = request.at("signature").get<Signature>();
    if (!channel.blob_sizes().empty() || signature.fixed.empty()) {
      if (!std::ranges::equal(channel.blob_sizes(), signature.fixed, {}, {}, &TensorSpec::bytes))
        throw std::logic_error("the weights do not have their signature's sizes");
      m_fixed.clear();
      recycle();
      m_fixed = allocate(signature.fixed, nullptr);
      for (GuardedBuffer& buffer : m_fixed)
        buffer.load(std::bind_front(&Channel::receive_blob_bytes, &channel));
      m_stream->synchronize();
    }
    recycle();
    if (m_arena) m_arena->clear();
    m_call.emplace(Call{.inputs = allocate(signature.inputs, m_arena.get()),
                        .outputs = allocate(signature.outputs, m_arena.get())});
    for (const auto* group : {&m_fixed, &m_call->inputs, &m_call->outputs}) {
      for (const GuardedBuffer& buffer : *group) m_call->addresses.set(buffer.name(), buffer.address());
    }
    m_call->binding = m_plugin ? bind_plugin(*m_plugin, request, *m_call) : bind_own(request, *m_call);
  }

  void capture() {
    current_call().binding->capture();
    recycle();
  }

  // How many calls of this case can be queued before one wait. Sessions wait for each other's kernels. A
  // worker that is alone makes one at a time, so that a crash or a hang cannot hide an earlier wrong answer.
  size_t most_calls() {
    const Call& call = current_call();
    if (m_view == nullptr || !m_arena) return 1;
    size_t bytes = m_arena->used_bytes();
    for (const auto* group : {&std::as_const(m_fixed), &call.inputs, &call.outputs, &call.scratch}) {
      for (const GuardedBuffer& buffer : *group) {
        // The host takes part in such a call.
        if (buffer.is_pinned()) return 1;
        if (group != &m_fixed) bytes += buffer.staged_bytes();
      }
    }
    return std::max<size_t>(m_staging->room_bytes() / bytes, 1);
  }

  // `inputs` are those of `count` calls, in order. Adds to `reply` the outputs of each that it does not
  // refuse, and their number.
  void call(std::span<const Buffer> inputs, size_t count, Message& reply) {
    Call& call = current_call();
    if (count > most_calls() || inputs.size() != count * call.inputs.size())
      throw std::logic_error("the calls do not fit their case");
    m_staging->clear();
    std::vector<QueuedCall> queued;
    queued.reserve(count);
    for (size_t i = 0; i < count; ++i)
      queued.push_back(queue(call, inputs.subspan(i * call.inputs.size(), call.inputs.size()), count == 1));
    m_stream->synchronize();
    call.binding->verify();
    for (const QueuedCall& one : queued) {
      if (one.trip && one.trip->is_stale())
        throw Refusal(Status::fail, "the new inputs did not reach the device");
      require_intact(one.buffers);
      std::transform(one.buffers.begin(), std::next(one.buffers.begin(), std::ssize(call.outputs)),
                     std::back_inserter(reply.blobs), std::mem_fn(&GuardedBuffer::read));
      reply.header["outputs"].push_back(call.outputs.size());
    }
  }

  std::string end() {
    // Small weights and their guard bands come back in one wait.
    m_staging->clear();
    std::list<GuardedBuffer> weights;
    for (const GuardedBuffer& buffer : m_fixed) weights.push_back(buffer.snapshot(std::nullopt));
    m_stream->synchronize();
    require_intact(weights);
    std::string note = current_call().binding->finish();
    m_call.reset();
    return note;
  }

  Json usage() {
    m_call.reset();
    m_fixed.clear();
    return measure_usage(*m_device);
  }

  Limits limits(bool emulated) { return measure_limits(m_launcher.value(), emulated); }

  Timer& timer() {
    if (!m_timer) m_timer.emplace(m_launcher.value(), [this] { return handshake(); });
    return *m_timer;
  }

 private:
  struct Call {
    std::list<GuardedBuffer> inputs;
    std::list<GuardedBuffer> outputs;
    std::list<GuardedBuffer> scratch;
    Addresses addresses;
    std::unique_ptr<Binding> binding;
    int turns = 0;
  };

  struct QueuedCall {
    std::optional<MirroredArena::Trip> trip;
    std::list<GuardedBuffer> buffers;  // Snapshots, the outputs first.
  };

  QueuedCall queue(Call& call, std::span<const Buffer> inputs, bool is_alone) {
    const int turn = call.turns++;
    size_t index = 0;
    for (GuardedBuffer& buffer : call.inputs) buffer.write(inputs[index++], turn);
    for (auto* group : {&call.outputs, &call.scratch}) {
      for (GuardedBuffer& buffer : *group) buffer.poison(turn);
    }
    QueuedCall queued;
    if (m_arena) queued.trip = m_arena->send(is_alone ? nullptr : m_staging->take(m_arena->used_bytes()));
    // A plug-in may use streams of its own.
    if (m_plugin) m_stream->synchronize();
    call.binding->call();
    if (m_plugin) m_device->finish_foreign_work();
    if (queued.trip) m_arena->fetch(*queued.trip);
    // The stream has sent the inputs by the time that it overwrites them.
    if (is_alone) m_staging->clear();
    for (const auto* group : {&call.outputs, &call.scratch, &call.inputs}) {
      for (const GuardedBuffer& buffer : *group) queued.buffers.push_back(buffer.snapshot(queued.trip));
    }
    return queued;
  }

  Call& current_call() {
    if (!m_call || !m_call->binding) throw std::logic_error("no case has begun");
    return *m_call;
  }

  void recycle() {
    if (m_view == nullptr) return;
    m_stream->synchronize();
    m_view->recycle();
  }

  // A filter may have left out the handshake's own cases.
  ChosenHandshake handshake() {
    if (!m_handshake) m_handshake = best_handshake(m_launcher.value());
    return *m_handshake;
  }

  std::list<GuardedBuffer> allocate(const std::vector<TensorSpec>& specs, MirroredArena* arena) {
    std::list<GuardedBuffer> buffers;
    for (const TensorSpec& spec : specs)
      buffers.emplace_back(*m_device, *m_stream, *m_staging, spec, m_guard_bytes, arena);
    return buffers;
  }

  std::unique_ptr<Binding> bind_own(const Json& request, Call& call) {
    const auto scratch = [&](size_t bytes) {
      call.scratch = allocate(
          {{"workspace", DType::float32, {static_cast<int64_t>(ceil_div<size_t>(bytes, 4))}}}, m_arena.get());
      return call.scratch.front().address();
    };
    return own_path_of(request.at("op"), request.at("impl"))
        .bind({m_launcher.value(), call.addresses, request.at("shape"), request.at("mode"), scratch,
               [this] { return handshake(); }, m_orders.next()});
  }

  std::unique_ptr<Binding> bind_plugin(const SharedLibrary& plugin, const Json& request, const Call& call) {
    const Suite& suite = suite_of(request.at("op"));
    return std::make_unique<PluginBinding>(*m_stream, [this, &suite, shape = request.at("shape"), &call,
                                                       function = plugin.require<void>(suite.plugin_symbol)] {
      return suite.call_plugin(function, shape, call.addresses, m_stream->native_handle());
    });
  }

  size_t m_guard_bytes;
  std::unique_ptr<Device> m_device;
  SharedDevice::View* m_view = nullptr;  // The device, when it is shared.
  std::unique_ptr<Stream> m_stream;
  std::optional<Staging> m_staging;
  std::unique_ptr<MirroredArena> m_arena;
  std::optional<SharedLibrary> m_plugin;
  std::optional<Launcher> m_launcher;
  std::list<GuardedBuffer> m_fixed;
  std::optional<Call> m_call;
  std::optional<ChosenHandshake> m_handshake;
  std::optional<Timer> m_timer;
  Random m_orders{0};
};

// Answers the requests of one socket.
class Server {
 public:
  // With a `shared` device, it is one of several in its process.
  explicit Server(int descriptor, SharedDevice* shared = nullptr) : m_channel(descriptor), m_shared(shared) {}

  void serve_until_closed() {
    try {
      while (true) {
        const Message reply = answer_or_refuse(m_channel.receive_header());
        m_channel.skip_blobs();
        m_channel.send(reply);
      }
    } catch (const ChannelClosed&) {
      return;
    }
  }

 private:
  Message answer(const Json& request);
  Message answer_or_refuse(const Json& request);

  void add_session() {
    m_other_sessions.emplace_back([this, socket = Descriptor(m_channel.receive_descriptor())] {
      Server(socket.get(), &m_for_other_sessions).serve_until_closed();
    });
  }

  Channel m_channel;
  SharedDevice* m_shared;
  std::unique_ptr<Session> m_session;
  SharedDevice m_for_other_sessions;
  std::vector<std::jthread> m_other_sessions;
};

Message Server::answer(const Json& request) {
  const std::string verb = request.at("do");
  Message reply{{{"status", Status::pass}}};
  if (verb == "list_devices") {
    reply.header["list"] = list_devices(request.at("device"));
  } else if (verb == "compile") {
    const Program program = kernel_programs().at(request.at("program"));
    reply.header["compiler"] =
        compile_for(request.at("target"), request.at("compiler"), program, request.value("cache", ""));
  } else if (verb == "inspect_plugin") {
    reply.header["ops"] = exported_operations(request.at("plugin"));
  } else if (verb == "add_session") {
    add_session();
  } else if (verb == "open") {
    m_session = std::make_unique<Session>(request, m_shared);
    reply.header["free_bytes"] = m_session->free_bytes();
    reply.header["code"] = m_session->code();
    reply.header["footprint"] = loaded_libraries();
  } else if (!m_session) {
    throw std::logic_error("no device is open");
  } else if (verb == "begin") {
    // `top -H` then shows what each session is at.
    if (m_shared != nullptr) prctl(PR_SET_NAME, ("fmoe:" + request.at("op").get<std::string>()).c_str());
    m_session->begin(request, m_channel);
    reply.header["most_calls"] = m_session->most_calls();
  } else if (verb == "capture") {
    m_session->capture();
  } else if (verb == "call") {
    try {
      m_session->call(m_channel.receive_blobs(), request.at("calls"), reply);
    } catch (const Refusal& refusal) {
      reply.header.update({{"status", refusal.status}, {"detail", refusal.what()}});
    }
  } else if (verb == "end") {
    reply.header["detail"] = m_session->end();
    reply.header["footprint"] = loaded_libraries();
  } else if (verb == "usage") {
    reply.header["usage"] = m_session->usage();
  } else if (verb == "limits") {
    reply.header["limits"] = m_session->limits(request.at("emulated"));
  } else if (verb == "hold") {
    m_session->timer().hold(request.at("specs"), m_channel.receive_blobs());
  } else if (verb == "time") {
    m_session->timer().prepare(request, m_channel.receive_blobs());
    reply.header["seconds"] = m_session->timer().seconds();
  } else {
    throw std::logic_error("unknown request " + verb);
  }
  return reply;
}

Message Server::answer_or_refuse(const Json& request) {
  const auto refuse = [](Status status, const char* detail) {
    return Message{{{"status", status}, {"detail", detail}}};
  };
  try {
    errno = 0;
    return answer(request);
  } catch (const ChannelClosed&) {
    throw;
  } catch (const Refusal& refusal) {
    return refuse(refusal.status, refusal.what());
  } catch (const OutOfMemory& error) {
    Message reply = refuse(Status::skip, error.what());
    // Too large for the device is a skip like any other. Under a limit, or beside other sessions, any
    // case may be refused.
    reply.header["obstacle"] = memory_is_limited() || m_shared != nullptr;
    return reply;
  } catch (const Unsupported& error) {
    // In the middle of a case it is a failure: skipping would leave that path looking safe.
    return refuse(m_session ? Status::crash : Status::skip, error.what());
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
  explain_crashes_for_lack_of_memory();
  Server(descriptor).serve_until_closed();
  return 0;
}

}  // namespace fmoe
