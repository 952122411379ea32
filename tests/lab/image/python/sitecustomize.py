"""Changes a few modules of the test hosts' "image" as they are imported."""

import contextlib
import importlib.machinery
import os
import socket
import sys
import time
from pathlib import Path


def own_address(services):
    """Keeps Ray from looking up the route to a public address to learn its own."""
    services.node_ip_address_from_perspective = lambda *_: socket.gethostbyname(
        socket.gethostname()
    )


def rccl_log(distributed):
    """gloo moves the data. Where RCCL's log is asked for, its stand-in writes one."""
    start = distributed.init_process_group

    def start_and_log(*arguments, **options):
        from rccl_stand_in import connect_over, usable_nics

        connect_over(usable_nics(in_training=True))
        return start(*arguments, **options)

    if "NCCL_DEBUG_FILE" in os.environ:
        distributed.init_process_group = start_and_log


def placed_driver(actor):
    """verl's driver lands on any node. A test chooses one by putting its address in a file."""
    start = actor.ActorClass._remote

    def start_there(self, *arguments, **options):
        choice = Path("/opt/truth/driver")
        if self.__ray_metadata__.class_name.startswith("TaskRunner") and choice.exists():
            options["resources"] = {f"node:{choice.read_text().strip()}": 0.001}
        return start(self, *arguments, **options)

    actor.ActorClass._remote = start_there


def pause_before(trainer, method, number_of):
    """It waits before the step that a test has put in a file, as the scripted trainer does."""
    step = getattr(trainer, method)

    def wait_and_step(self, *arguments, **options):
        with contextlib.suppress(FileNotFoundError):
            while Path("/opt/truth/pause").read_text().strip() == str(number_of(self)):
                time.sleep(0.1)
        return step(self, *arguments, **options)

    setattr(trainer, method, wait_and_step)


def paused_verl(trainer_base):
    pause_before(trainer_base.PPOTrainer, "step", lambda trainer: trainer.global_steps)


def paused_veomni(text_trainer):
    pause_before(text_trainer.TextTrainer, "train_step", lambda it: it.base.state.global_step + 1)


PATCHES = {
    "ray._private.services": own_address,
    "ray.actor": placed_driver,
    "torch.distributed": rccl_log,
    "veomni.trainer.text_trainer": paused_veomni,
    "verl.trainer.ppo.v1.trainer_base": paused_verl,
}


class Patcher:
    def find_spec(self, name, path, target=None):
        patch = PATCHES.get(name)
        if patch is None:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            patch(module)

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, Patcher())
