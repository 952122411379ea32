"""slime, as a Ray job."""

from orchestrator.frameworks.slime.plan import Trainer

FRAMEWORK = Trainer(
    name="slime",
    megatron="/workspace/Megatron-LM",
    # AMD's instructions give the first. On ROCm, commits of 2026 assert the second.
    converter_flags=("--no-gradient-accumulation-fusion", "--use-cpu-initialization"),
    lists_gpus=True,
).framework()
