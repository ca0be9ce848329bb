/* Aligns six routes with the selected kernel, in host memory. Run `fmoe-doctor --backend cpu` first. */

#include <fmoe.h>
#include <stdio.h>
#include <stdlib.h>

static void must(fmoe_status status) {
  if (status == FMOE_OK) return;
  fprintf(stderr, "nothing is selected: %s\n", fmoe_last_error());
  exit(3);
}

int main(void) {
  const fmoe_load_options options = {.size = sizeof options, .backend = "cpu"};
  fmoe_record* record;
  fmoe_device* device;
  must(fmoe_load(&options, &record));
  must(fmoe_attach(record, 0, &device));

  const int32_t ids[] = {2, 0, -1, 2, 3, 0};
  int32_t sorted[18], experts[5], padded; /* fmoe_align_capacity gives 18. */
  const fmoe_align_args args = {.size = sizeof args,
                                .tokens = 3,
                                .top_k = 2,
                                .experts = 3,
                                .block = 4,
                                .ids = ids,
                                .sorted_ids = sorted,
                                .expert_ids = experts,
                                .num_post_pad = &padded};
  size_t bytes;
  must(fmoe_align_workspace(device, &args, &bytes));
  void* workspace = malloc(bytes);
  must(fmoe_align(device, &args, workspace, bytes, NULL));

  printf("%s, %s: %d slots for experts %d %d %d\n", fmoe_verdict(record),
         fmoe_device_selected(device, "moe_align"), padded, experts[0], experts[1], experts[2]);
  free(workspace);
  fmoe_detach(device);
  fmoe_unload(record);
}
