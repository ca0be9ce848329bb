#pragma once

#include <functional>
#include <optional>

#include "core/json.hpp"

namespace fmoe {

// Keeps what a mask such as CUDA_VISIBLE_DEVICES names, in its order, as far as the first entry that names
// nothing, which becomes facts["dangling_mask"]. `has_serial` says whether a device is the one in an entry
// such as GPU-1f3a, and gives nothing when it cannot tell. The mask is then left unapplied.
void apply_mask(const std::string& name, const std::string& mask, std::vector<size_t>& devices,
                const std::function<std::optional<bool>(size_t device, const std::string& entry)>& has_serial,
                Json& facts);

// Entries after one that can name no GPU are not read.
bool repeats_an_entry(const std::string& mask);

}  // namespace fmoe
