/* The same on a GPU: captured once on our own stream, and replayed with new ids. Run `fmoe-doctor` first. */

#include <fmoe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#define BACKEND "hip"
#define ALLOCATE(memory, bytes) hipHostMalloc(memory, bytes, hipHostMallocMapped | hipHostMallocCoherent)
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#define BACKEND "cuda"
#define ALLOCATE(memory, bytes) cudaMallocHost(memory, bytes)
#endif

static void must(fmoe_status status) {
  if (status == FMOE_OK) return;
  fprintf(stderr, "nothing is selected: %s\n", fmoe_last_error());
  exit(3);
}

static void gpu(GPU(Error_t) error) {
  if (error == GPU(Success)) return;
  fprintf(stderr, "%s\n", GPU(GetErrorName)(error));
  exit(1);
}

/* Pinned, which spares this example the copies. */
static void* allocate(size_t bytes) {
  void* memory;
  gpu(ALLOCATE(&memory, bytes));
  return memory;
}

int main(void) {
  const fmoe_load_options options = {.size = sizeof options, .backend = BACKEND};
  fmoe_record* record;
  fmoe_device* device;
  must(fmoe_load(&options, &record));
  must(fmoe_attach(record, 0, &device));
  fmoe_unload(record);

  const int32_t batches[2][6] = {{2, 0, -1, 2, 3, 0}, {1, 1, 1, 1, 1, 1}};
  int32_t* ids = allocate(sizeof batches[0]);
  fmoe_align_args args = {.size = sizeof args, .tokens = 3, .top_k = 2, .experts = 3, .block = 4, .ids = ids};
  size_t capacity, bytes;
  must(fmoe_align_capacity(&args, &capacity));
  must(fmoe_align_workspace(device, &args, &bytes));
  args.sorted_ids = allocate(capacity * sizeof(int32_t));
  args.expert_ids = allocate((capacity + args.block - 1) / args.block * sizeof(int32_t));
  args.num_post_pad = allocate(sizeof(int32_t));
  void* workspace = allocate(bytes);

  GPU(Stream_t) stream;
  GPU(Graph_t) graph;
  GPU(GraphExec_t) replay;
  gpu(GPU(StreamCreateWithFlags)(&stream, GPU(StreamNonBlocking)));
  gpu(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeGlobal)));
  must(fmoe_align(device, &args, workspace, bytes, stream));
  gpu(GPU(StreamEndCapture)(stream, &graph));
  gpu(GPU(GraphInstantiateWithFlags)(&replay, graph, 0));

  for (int i = 0; i < 2; ++i) {
    memcpy(ids, batches[i], sizeof batches[i]);
    gpu(GPU(GraphLaunch)(replay, stream));
    gpu(GPU(StreamSynchronize)(stream));
    printf("%s: %d slots, from expert %d\n", fmoe_device_selected(device, "moe_align"), *args.num_post_pad,
           args.expert_ids[0]);
  }
  gpu(GPU(GraphExecDestroy)(replay));
  fmoe_detach(device);
}
