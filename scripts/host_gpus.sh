# shellcheck shell=bash
# Finds this host's GPUs in the kernel's files. A vendor's tool may be missing, slow or hung on a host that needs a doctor.

has_nvidia_gpu() {
  local path
  # A sandbox shows no PCI bus, Tegra has none, and WSL shows only the library.
  for path in "$1"/{dev/nvidiactl,dev/nvmap,usr/lib/wsl/lib/libcuda.so.1}; do
    [[ ! -e $path ]] || return 0
  done
  # The driver may not be loaded until its first use.
  grep -qsx 0x10de "$1"/sys/bus/pci/devices/*/vendor
}

# Whether the PCI bus shows NVIDIA GPUs, and all are Ampere or later. The numbers are probes/facts/nvidia_targets.cpp's.
has_only_recent_nvidia_gpus() {
  local device number found=1
  # Tegra's own GPU is not on that bus.
  [[ ! -e $1/dev/nvmap ]] || return 1
  for device in "$1"/sys/bus/pci/devices/*; do
    # A GPU's sound and a machine's NVSwitches are NVIDIA's too.
    if ! grep -qsx 0x10de "$device/vendor" || ! grep -qs '^0x03' "$device/class"; then continue; fi
    number=$(<"$device/device")
    ((number >= 0x2200 || (number >= 0x2080 && number <= 0x20ff))) || return 1
    found=0
  done
  return "$found"
}

amd_target() { printf 'gfx%d%x%x\n' "$@"; }

# host_gpus ROOT: prints `nvidia` or `ampere`, and the AMD targets, as FMOE_GPUS names them, one to a line.
host_gpus() {
  if has_only_recent_nvidia_gpus "$1"; then
    echo ampere
  elif has_nvidia_gpu "$1"; then
    echo nvidia
  fi
  local version versions
  # A processor's node has version 0.
  versions=$(sed -n 's/^gfx_target_version \([1-9][0-9]*\)$/\1/p' \
    "$1"/sys/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null) || true
  for version in $versions; do
    amd_target $((version / 10000)) $((version / 100 % 100)) $((version % 100))
  done
  if [[ -n $versions && ${HSA_OVERRIDE_GFX_VERSION:-} =~ ^([0-9]+)\.([0-9]+)\.([0-9]+)$ ]]; then
    amd_target "${BASH_REMATCH[@]:1}"
  fi
}
