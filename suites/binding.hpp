#pragma once

// What a worker runs: one implementation, bound to the tensors of one case.

#include <map>

#include "kernels/executor/capture_probe.hpp"
#include "suites/case.hpp"

namespace fmoe {

// Ends a request with `skip` or `fail`. Unlike any other exception, it leaves the worker usable.
struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string& detail) : std::runtime_error(detail), status(status) {}
  Status status;
};

inline void refuse_if(const std::optional<std::string>& reason, Status status) {
  if (reason) throw Refusal(status, *reason);
}

// Device addresses by tensor name. A tensor that the case does not have is null.
class Addresses {
 public:
  void set(const std::string& name, void* address) { m_addresses[name] = address; }

  template <typename T>
  T* get(const std::string& name) const {
    const auto found = m_addresses.find(name);
    return found == m_addresses.end() ? nullptr : static_cast<T*>(found->second);
  }

 private:
  std::map<std::string, void*> m_addresses;
};

struct BindContext {
  Launcher& launcher;
  const Addresses& addresses;
  const Json& shape;
  Mode mode;
  std::function<std::byte*(size_t bytes)> scratch;  // Guarded, and poisoned before each call.
  std::function<ChosenHandshake()> selected_handshake;
  uint64_t order_seed;  // Differs between seeds, fresh processes and rebuilds.
};

class Binding {
 public:
  virtual ~Binding() = default;

  // Queues one call: directly at first, and as a replay once capture() has run.
  virtual void call() = 0;
  virtual void capture() = 0;
  // After each call has finished. Throws Refusal for what the outputs cannot show.
  virtual void verify() {}
  // After the last call. Returns a note for the report.
  virtual std::string finish() { return ""; }
};

// For a call that is one graph.
class GraphBinding : public Binding {
 public:
  explicit GraphBinding(Stream& stream) : m_stream(stream) {}

  void call() final { m_graph ? m_graph->replay() : launch(); }
  void capture() override {
    m_graph = capture_graph(m_stream, [this] { launch(); });
  }

 protected:
  virtual void launch() = 0;

  Stream& m_stream;

 private:
  std::unique_ptr<Graph> m_graph;
};

}  // namespace fmoe
