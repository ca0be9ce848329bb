#pragma once

#include "kernels/executor/handshake.hpp"

namespace fmoe {

// Why no graph can hold this handshake here, if none can. That is an absent capability, and no fault.
std::optional<std::string> why_not_capturable(Launcher& launcher, HandshakeKind kind);

// Captures, instantiates and replays the real handshake, with new values and a slow CPU. Returns what went
// wrong.
std::optional<std::string> probe_capture(Launcher& launcher, HandshakeKind kind);

struct ChosenHandshake {
  HandshakeKind kind;
  std::string reason;  // What the better ones' probes found.
};

// The best handshake whose probe passes, else `eager`.
ChosenHandshake best_handshake(Launcher& launcher);

}  // namespace fmoe
