"""slime, as a Ray job."""

from orchestrator.frameworks.slime.plan import Trainer

FRAMEWORK = Trainer(
    name="slime",
    megatron="/workspace/Megatron-LM",
    # The image has no apex, and on ROCm the tool asserts that it builds the model on the CPU.
    converter_flags=("--no-gradient-accumulation-fusion", "--use-cpu-initialization"),
    lists_gpus=True,
).framework()
