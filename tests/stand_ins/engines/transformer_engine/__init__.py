import torch
from stand_in import GroupedProduct, provide


class GroupedLinear(torch.nn.Module):
    def __init__(self, num_gemms, in_features, out_features, bias=True, params_dtype=None, device="cuda"):
        super().__init__()
        assert not bias
        for i in range(num_gemms):
            weight = torch.zeros(out_features, in_features, dtype=params_dtype, device=device)
            self.register_parameter(f"weight{i}", torch.nn.Parameter(weight))

    def forward(self, inp, m_splits, is_first_microbatch=None):
        return GroupedProduct.apply(inp, torch.stack(list(self.parameters())).transpose(1, 2), m_splits)


provide("transformer_engine.pytorch", GroupedLinear=GroupedLinear)
