# Gates four stacks on their own baselines, then shows them side by side. It expects this repository as the
# checkout; from another one, write `uses: OWNER/fmoe-doctor/deploy/action@TAG`.
name: MoE stacks
on:
  push:
    branches: [main]
  schedule:
    - cron: "0 3 * * *"
permissions:
  contents: read
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: rocm-6.4, backend: hip, image: "rocm/dev-ubuntu-24.04:6.4"}
          - {name: rocm-7.0, backend: hip, image: "rocm/dev-ubuntu-24.04:7.0"}
          - {name: cuda-12.9, backend: cuda, image: "nvidia/cuda:12.9.1-runtime-ubuntu24.04"}
          - {name: cuda-13.0, backend: cuda, image: "nvidia/cuda:13.0.0-runtime-ubuntu24.04"}
    runs-on: [self-hosted, "${{ matrix.backend == 'hip' && 'amd-gpu' || 'nvidia-gpu' }}"]
    container:
      image: ${{ matrix.image }}
      options: ${{ matrix.backend == 'hip' && '--device /dev/kfd --device /dev/dri --group-add video' || '--gpus all' }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./deploy/action
        with:
          name: ${{ matrix.name }}
          backend: ${{ matrix.backend }}
          # Commit a run's report under this name to start gating on it.
          baseline: ${{ hashFiles(format('baselines/{0}.json', matrix.name)) && format('baselines/{0}.json', matrix.name) }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.name }}
          path: fmoe-reports
  matrix:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: fmoe-reports
          merge-multiple: true
      - run: scripts/doctor matrix fmoe-reports --markdown - >>"$GITHUB_STEP_SUMMARY"
