"""Which dropouts in a module's source take no notice of eval()."""

import runpy

import pytest

from debugjob.agent.probes.dropouts import always_on_in

MODULE = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import dropout

rate = 0.2

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.zero, self.on, self.off, self.dropout = 0.1, 0.0, True, False, nn.Dropout()

    @property
    def costly(self):
        raise AssertionError("looking ran the program's code")

    @torch.no_grad()
    def forward(self, x, given=0.1, **options):
# a comment at the margin
        {line}
"""


def found_in(line, folder, itself="self"):
    path = folder / "layer.py"
    path.write_text(MODULE.format(line=line).replace("self", itself))
    place = always_on_in(runpy.run_path(str(path))["Layer"]())
    return place and place.source


@pytest.mark.parametrize(
    "line",
    [
        "return F.dropout(x)",
        "return dropout(x, rate)",
        "return x + torch.nn.functional.dropout2d(x, p=self.rate)",
        "return nn.Dropout(0.3)(x)",
        "if self.on: return F.scaled_dot_product_attention(x, x, x, dropout_p=self.rate)",
    ],
)
def test_a_dropout_that_always_drops_is_found_on_its_line(line, tmp_path):
    assert found_in(line, tmp_path) == line


def test_self_may_have_another_name(tmp_path):
    assert found_in("return F.dropout(x, self.rate)", tmp_path, itself="me") == "return F.dropout(x, me.rate)"


@pytest.mark.parametrize(
    "line",
    [
        "return self.dropout(x)",
        "return F.dropout(x, 0.1, self.training)",
        "return F.dropout(x, 0.1, True)",
        "return F.dropout(x, training=True)",
        "return F.dropout(x, **options)",
        "return F.dropout(x, self.zero)",
        "return F.dropout(x, given)",
        "return F.dropout(x, self.costly)",
        "rate = 0.0; return F.dropout(x, rate)",
        "return F.dropout(x) if given else x",
        "if self.off: return F.dropout(x)",
        "return F.scaled_dot_product_attention(x, x, x)",
    ],
)
def test_one_that_is_right_or_meant_or_unknown_is_not(line, tmp_path):
    assert found_in(line, tmp_path) is None
