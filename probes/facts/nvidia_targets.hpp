#pragma once

// What NVIDIA's numbers stand for, without asking the driver.

#include <optional>
#include <string>

namespace fmoe {

// "sm_90", from a PCI device id or from a model's name. Nothing for a GPU that the tables do not have.
std::optional<std::string> target_of_pci_device(const std::string& id);
std::optional<std::string> target_of_model(const std::string& model);

// The newest PTX instruction set that a driver compiles. Nothing for a driver later than the table.
std::optional<std::string> ptx_isa_of_driver(const std::string& driver);

// The first driver branch that compiles it.
std::optional<int> first_driver_for_ptx_isa(const std::string& isa);

// The CUDA release that writes that instruction set.
std::optional<std::string> toolkit_of_ptx_isa(const std::string& isa);

// The first CUDA release whose ptxas knows the target.
std::optional<std::string> first_toolkit_for(const std::string& target);

}  // namespace fmoe
