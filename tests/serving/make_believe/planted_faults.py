"""Faults in an engine's own Python."""

from import_hooks import after_import

ALIGNERS = (
    "vllm.model_executor.layers.fused_moe.moe_align_block_size",
    "sglang.srt.layers.moe.moe_runner.triton_utils.moe_align_block_size",
)
EXPERTS = (
    "vllm.model_executor.layers.fused_moe.routed_experts",
    "sglang.srt.layers.moe.fused_moe_triton.layer",
)


def misroute_in_blocks_of_32(module):
    align = module.moe_align_block_size

    def faulty(ids, block, *arguments, **options):
        if block == 32:
            ids = ids.clone()
            # SGLang's -1, a route to another rank, stays.
            ids[-8:] = ids[-8:].where(ids[-8:] < 0, ids[-8:] ^ 1)
        return align(ids, block, *arguments, **options)

    module.moe_align_block_size = faulty


def load_first_shard_on_every_rank(module):
    experts = getattr(module, "RoutedExperts", None) or module.FusedMoE
    load = experts._load_w2

    def faulty(self, loaded_weight, **options):
        return load(self, loaded_weight=loaded_weight.chunk(2, -1)[0].repeat(1, 2), **options)

    experts._load_w2 = faulty


def fetch_from_the_first_layer(module):
    """Only decoding fetches single experts, and only a cache that several layers share can mix them up."""
    copy_missing = module.OffloadMoeCache.copy_missing

    def faulty(self):
        self._pending_src_layer = 0
        copy_missing(self)

    module.OffloadMoeCache.copy_missing = faulty


def plant(fault):
    if fault == "tuned row":
        after_import(*ALIGNERS)(misroute_in_blocks_of_32)
    elif fault == "shard":
        after_import(*EXPERTS)(load_first_shard_on_every_rank)
    elif fault == "another layer's expert":
        after_import("freetoken.moe.offload_cache")(fetch_from_the_first_layer)
    else:
        assert not fault
