"""An engine is allowed a wider bound only where it has really rounded the weights again."""

import pathlib
import sys

import pytest
import torch

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "python"))
from fmoe_worker.layer.block import Built
from fmoe_worker.layer.requantising import LoadedCodes

CHANGES = {
    "rescaled": lambda weight: (weight.float() * 0.7).to(weight.dtype),
    "transposed": lambda weight: weight.mT,
    "padded": lambda weight: torch.nn.functional.pad(weight.float(), (0, 16)).to(weight.dtype),
    "repacked": lambda weight: weight.view(torch.int32),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_new_codes_count_as_requantising(change):
    block, built = torch.nn.Module(), Built(inputs="fp8")
    codes = torch.randn(2, 16, 32, generator=torch.Generator().manual_seed(0)).to(torch.float8_e4m3fn)
    block.w2_weight = torch.nn.Parameter(codes, requires_grad=False)
    loaded = LoadedCodes(block)
    block.w2_weight = torch.nn.Parameter(CHANGES[change](codes), requires_grad=False)
    loaded.declare_requantising(built)
    assert built.inputs == ("fp8_requantised" if change == "rescaled" else "fp8")
