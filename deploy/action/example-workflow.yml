# Gates four engine images on their own baselines, then shows them side by side. It expects this repository as the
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
          - {name: rocm-pinned, backend: hip, image: "vllm/vllm-openai-rocm:v0.36.0"}
          - {name: rocm-latest, backend: hip, image: "vllm/vllm-openai-rocm:latest"}
          - {name: cuda-pinned, backend: cuda, image: "vllm/vllm-openai:v0.36.0"}
          - {name: cuda-latest, backend: cuda, image: "vllm/vllm-openai:latest"}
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
          # A preset needs no download. A folder with your model's config.json does as well.
          command: vllm serve qwen3-30b-a3b -tp 2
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
