"""Miles, as a Ray job. Its own launcher ends processes by name, so train.py is sent directly."""

from orchestrator.frameworks.slime.plan import Trainer

FRAMEWORK = Trainer(name="miles", megatron="/root/Megatron-LM", in_image="/root/miles").framework()
