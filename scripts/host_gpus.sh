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

amd_target() { printf 'gfx%d%x%x\n' "$@"; }

# host_gpus ROOT: prints `nvidia` and the AMD targets, as FMOE_GPUS names them, one to a line.
host_gpus() {
  if has_nvidia_gpu "$1"; then echo nvidia; fi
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
