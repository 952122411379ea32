"""A cluster's second job does not ready its nodes again."""

from types import SimpleNamespace

from omegaconf import OmegaConf

from orchestrator.node.prepare import verl
from orchestrator.node.ray import on_each_node


def needs(run_folder, batch=16, hub_model=()):
    data = {"train_files": "rows.parquet", "val_files": [], "train_batch_size": batch}
    actor = {"model": {"path": "/m"}, "rollout": {"tensor_model_parallel_size": 1}}
    trainer = {"default_local_dir": run_folder}
    config = OmegaConf.create({"data": data, "actor_rollout_ref": actor, "trainer": trainer})
    options = SimpleNamespace(data=None, eval_data=None, columns={}, hub_model=hub_model)
    options.critic = options.generate_model = options.check_epochs = False
    return verl.needs_of(options, config, "0.8.0")


def test_the_nodes_are_asked_again_only_for_other_work(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(on_each_node, "STATE", tmp_path)
    monkeypatch.setattr(on_each_node, "on_every_node", lambda *_: asked.append(1) or [])
    monkeypatch.setattr(verl, "_choose_revisions", lambda names, _: dict.fromkeys(names, "abc"))

    def is_asked(request):
        asked.clear()
        on_each_node.ready_every_node(print, request, [])
        return bool(asked)

    assert is_asked(needs("/c/first"))
    assert not is_asked(needs("/c/second"))
    assert is_asked(needs("/c/third", batch=32))
    # Each run records a hub model's revision in its own folder.
    assert all(is_asked(needs(each, hub_model=[("a/b", "/m")])) for each in ("/c/one", "/c/two"))
