/* libfmoe: runs the MoE kernels that fmoe-doctor selected on this machine. See docs/library.md.
 *
 * Later releases only add: functions, statuses, names, and fields at the end of a structure. Zero a
 * structure and set its `size`; a field left zero takes its default. */

#ifndef FMOE_H
#define FMOE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Treat any other value as a failure too. */
typedef enum fmoe_status {
  FMOE_OK = 0,
  FMOE_NO_RECORD = 1,         /* Absent, damaged, or of other devices. */
  FMOE_STALE_RECORD = 2,      /* Something has changed since the check. */
  FMOE_INCOMPLETE_RECORD = 3, /* The last check has not finished. */
  FMOE_NOT_SELECTED = 4,      /* No implementation of the operation passed, or the forced one did not. */
  FMOE_UNSUPPORTED = 5,       /* No selected kernel takes these arguments. */
  FMOE_INVALID_ARGUMENT = 6,  /* Or an invalid FMOE_* variable. */
  FMOE_DEVICE_ERROR = 7,
  FMOE_INTERNAL_ERROR = 8,
  FMOE_STATUS_RANGE = 0x7FFFFFFF
} fmoe_status;

/* Such as "0.1.0". */
const char* fmoe_version(void);

/* Why the calling thread's last failed call failed. It lasts until that thread's next failure. */
const char* fmoe_last_error(void);

/* ---- The record. Nothing here touches a GPU or starts a process. ---- */

typedef struct fmoe_record fmoe_record;

typedef struct fmoe_load_options {
  size_t size;
  const char* backend; /* "cuda", "hip" or "cpu". Default: the last check's. */
  const char* python;  /* The interpreter that was checked, or "none". Default: the last check's. */
} fmoe_load_options;

/* Reads the record and the FMOE_<OP>_IMPL overrides. `options` may be NULL. A failure leaves *record NULL,
 * which every function takes as a record that is unverified and selects nothing. */
fmoe_status fmoe_load(const fmoe_load_options* options, fmoe_record** record);
void fmoe_unload(fmoe_record* record);

/* These strings last as long as the record. */

/* "safe", "degraded", "unsafe" or "unverified", over every visible device and installed engine. */
const char* fmoe_verdict(const fmoe_record* record);
/* Our implementation of `op` that is safe on every visible device, or NULL. */
const char* fmoe_selected(const fmoe_record* record, const char* op);
/* The JSON of `fmoe-doctor status`, or NULL. Its `common_selection` suits every device, engines included. */
const char* fmoe_report(const fmoe_record* record);

/* ---- One device's selected kernels. Any thread may use them. ---- */

typedef struct fmoe_device fmoe_device;

/* Loads the code that passed on the device with this CUDA or HIP ordinal (0 on the cpu back end). The record
 * may be unloaded afterwards. A failure leaves *device NULL. */
fmoe_status fmoe_attach(const fmoe_record* record, int ordinal, fmoe_device** device);
/* Only once its launches have finished and no graph that holds them will run again. */
void fmoe_detach(fmoe_device* device);
/* The implementation of `op` that is selected for this device, or NULL. */
const char* fmoe_device_selected(const fmoe_device* device, const char* op);

/* Each operation has two functions. The first reads no pointer of `args`, and gives the workspace's size.
 * The second queues the work on `stream` (a cudaStream_t or hipStream_t) and neither allocates device memory
 * nor synchronises, so it can be captured. The workspace needs no alignment or clearing. On the cpu back end
 * memory is the host's, `stream` is NULL, and the work has finished on return.
 * Arrays are dense and row-major. docs/contracts.md defines the results. */

typedef struct fmoe_align_args {
  size_t size;
  int32_t tokens, top_k, experts, block;
  const int32_t* ids;    /* [tokens, top_k] */
  int32_t* sorted_ids;   /* [capacity] */
  int32_t* expert_ids;   /* [ceil(capacity / block)] */
  int32_t* num_post_pad; /* [1] */
} fmoe_align_args;

fmoe_status fmoe_align_capacity(const fmoe_align_args* args, size_t* capacity);
fmoe_status fmoe_align_workspace(fmoe_device* device, const fmoe_align_args* args, size_t* bytes);
fmoe_status fmoe_align(fmoe_device* device, const fmoe_align_args* args, void* workspace, size_t bytes,
                       void* stream);

typedef struct fmoe_router_args {
  size_t size;
  const char* kind; /* Default: "softmax". */
  int32_t tokens, top_k, experts;
  int32_t groups, top_groups; /* The grouped kinds. Default: one group, and all groups. */
  int32_t vocabulary;         /* deepseek_v4_hash. */
  int32_t unnormalized;       /* softmax and the grouped kinds: do not divide the weights by their sum. */
  float scale;                /* The grouped and deepseek kinds. Default: 1. */
  const float* logits;        /* [tokens, experts] */
  const float* bias;          /* [experts]; grouped_sigmoid and deepseek_v4. */
  const float* expert_scale;  /* [experts]; gemma4. */
  const int32_t* token_ids;   /* [tokens], each below `vocabulary`; deepseek_v4_hash. */
  const int32_t* table;       /* [vocabulary, top_k] of expert ids; deepseek_v4_hash. */
  const int32_t* real_tokens; /* [1], or NULL. The rows from there on get id -1. */
  float* weights;             /* [tokens, top_k] */
  int32_t* ids;               /* [tokens, top_k] */
} fmoe_router_args;

fmoe_status fmoe_router_workspace(fmoe_device* device, const fmoe_router_args* args, size_t* bytes);
fmoe_status fmoe_router(fmoe_device* device, const fmoe_router_args* args, void* workspace, size_t bytes,
                        void* stream);

/* Every array is aligned to 16 bytes. docs/formats.md gives the layout of the weights; an array that the
 * format does not have is NULL. */
typedef struct fmoe_experts_args {
  size_t size;
  const char* format;     /* Default: "bf16". */
  const char* activation; /* Default: "gpt_oss_swiglu" for mxfp4, "silu_clamp" for ds_fp4, else "silu". */
  int32_t tokens, top_k, experts, hidden, intermediate;
  float limit;             /* Of the clamped activations. Default: 7, or 10 for the two silu clamps. */
  uint8_t weight_on_input; /* The route's weight multiplies gate and up, not the output. */
  uint8_t drops_routes;    /* Some ids may be -1. */
  uint8_t fnuz;            /* fp8_block in the encoding of gfx942. */
  uint8_t reserved[5];
  const void* x;        /* bf16 [tokens, hidden] */
  const float* weights; /* [tokens, top_k] */
  const int32_t* ids;   /* [tokens, top_k], each below `experts`. */
  const void *gate_up, *gate_up_scales, *gate_up_row_terms;
  const void *down, *down_scales, *down_row_terms;
  void* y; /* bf16 [tokens, hidden]; must not overlap x. */
} fmoe_experts_args;

fmoe_status fmoe_experts_workspace(fmoe_device* device, const fmoe_experts_args* args, size_t* bytes);
fmoe_status fmoe_experts(fmoe_device* device, const fmoe_experts_args* args, void* workspace, size_t bytes,
                         void* stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
