#pragma once

#include "harness/kept_process.hpp"

namespace fmoe {

// A native worker that serves several lanes at once, each on a thread and a stream of its own. Processes take
// turns on a GPU, and the streams of one context do not. It starts with its first session. Thread-safe.
class SharedProcess {
 public:
  SharedProcess();

  // The session must not outlive this. A crash or a missed deadline in one is the end of all. Throws
  // WorkerLost.
  std::unique_ptr<Worker> add_session();

  // Kills the process. False if it survived.
  bool end() { return m_process.end(); }

 private:
  KeptProcess m_process;
};

}  // namespace fmoe
