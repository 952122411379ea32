"""verl ends when its epochs run out, whatever trainer.total_training_steps says."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from orchestrator.api import plans
from orchestrator.errors import BadInput
from orchestrator.node.prepare import verl
from orchestrator.node.prepare.epochs import Length, epochs_for_any_data

STEPS = "trainer.total_training_steps=100"
SMALL = ["data.train_batch_size=16", "actor_rollout_ref.actor.ppo_mini_batch_size=16"]


def plan(*overrides, recipe="ppo-gsm8k", **options):
    return plans.plan(recipe, list(overrides), **options)


def test_the_recipes_epochs_are_raised():
    planned = plan(STEPS)
    assert [word for word in planned.command if "total_epochs" in word] == [
        "trainer.total_epochs=101"
    ]
    assert any("trainer.total_epochs=101" in note for note in planned.notes)
    assert "--check-epochs" not in planned.prepare


def test_the_users_epochs_are_refused_here_if_the_rows_are_known():
    Path("rows.csv").write_text("question,answer\n" + "a,1\n" * 200)
    words = [STEPS, *SMALL, "data.train_max_samples=48"]
    with pytest.raises(BadInput, match="ends at step 6 of 100") as refusal:
        plan(*words, "trainer.total_epochs=2", data="rows.csv", local=True)
    assert "trainer.total_epochs=34" in refusal.value.hint
    assert plan(*words, "trainer.total_epochs=34", data="rows.csv", local=True)


def test_otherwise_they_are_refused_on_the_nodes(monkeypatch):
    Path("own.yml").write_text("extends: ppo-gsm8k\noverrides: [trainer.total_epochs=2]\n")
    planned = plan(STEPS, recipe="./own.yml")
    assert "trainer.total_epochs=2" in planned.command and "--check-epochs" in planned.prepare

    # Writing a real file would import pandas.
    monkeypatch.setattr("pyarrow.parquet.read_metadata", lambda _: SimpleNamespace(num_rows=50))
    files = {"train_files": "rows.parquet", "val_files": [], "train_batch_size": 16}
    actor = {"model": {"path": "/m"}, "rollout": {"tensor_model_parallel_size": 1}}
    trainer = {"default_local_dir": "/c", "total_epochs": 2, "total_training_steps": 100}
    config = OmegaConf.create({"data": files, "actor_rollout_ref": actor, "trainer": trainer})
    options = SimpleNamespace(data=None, hub_model=[], critic=False, generate_model=False)
    options.check_epochs, options.eval_data, options.columns = True, None, {}
    with pytest.raises(ValueError, match=r"ends at step 6 of 100.*total_epochs=35"):
        verl.prepare_node(verl.needs_of(options, config, "0.7.1"))


def test_what_is_accepted_reaches_the_last_step_from_any_checkpoint():
    for steps, epochs, per_epoch in itertools.product(range(1, 13), range(1, 15), range(1, 6)):
        # verl 0.7.1 begins at epoch step // per_epoch, which is empty after an epoch's last step.
        ends = [(epochs - (at > 0 and at % per_epoch == 0)) * per_epoch for at in range(steps)]
        for version, end in (("0.7.1", min(ends)), ("0.9.1", ends[0])):
            problem = Length(steps, epochs, -1, version).problem(rows=8 * per_epoch + 3, batch=8)
            assert (problem is None) == (end >= steps)
            assert problem is None or epochs < epochs_for_any_data(steps)
