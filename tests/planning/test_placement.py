"""A size that the fleet does not have is refused with the setting that asked for it."""

import pytest

from orchestrator.errors import BadInput
from orchestrator.models.framework import Asked
from orchestrator.planning.placement import Placement, place
from orchestrator.store.fleets import save_fleet
from tests.builders import fleet_of


@pytest.mark.parametrize(
    ("asked", "flags", "hint"),
    [
        (3, {}, "give --nodes"),
        (3, {"gpu": "MI325X:8"}, "give --nodes"),
        (2, {"gpu": "MI325X:8", "exclude": ["gpu-1"]}, "give --nodes"),
        (2, {"gpu": "MI355X:8"}, "leave out --nodes and --gpu"),
        (2, {"nodes": 4}, "leave out --nodes and --gpu"),
    ],
)
def test_the_fix_is_one_that_helps(asked, flags, hint):
    save_fleet(fleet_of(2))
    with pytest.raises(BadInput) as refusal:
        place(Placement(**flags, asked=Asked(nodes=asked, nodes_setting="trainer.nnodes")))
    assert refusal.value.hint.startswith(hint)
