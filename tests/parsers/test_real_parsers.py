"""The generated command in VeOmni's own parser. `make test-parsers` runs it.

With a checkout of VeOmni in TRAINER_PARSERS, its parser is the one that is used.
"""

import pytest

from tests.parsers.images import FOLDERS, results

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDERS, reason="run make test-parsers")]
# VeOmni's defaults for these need Triton.
KERNELS = (
    "moe",
    "cross_entropy_loss",
    "rms_norm",
    "swiglu_mlp",
    "rotary_pos_emb",
    "load_balancing_loss",
)


def command(cli, recipe, nodes):
    return cli("submit", recipe, f"--nodes={nodes}", "--dry-run", "--json").json["command"]


def test_veomni(cli):
    eager = [f"--model.ops_implementation.{name}_implementation=eager" for name in KERNELS]
    commands = [(8 * n, command(cli, "veomni-qwen3-sft", n)[7:] + eager) for n in (1, 2, 4)]
    *batches, too_small = results(FOLDERS, "veomni", "parse", [*commands, (16, commands[0][1])])
    assert batches == [8, 16, 32]
    assert "should be a multiple of 16" in too_small
