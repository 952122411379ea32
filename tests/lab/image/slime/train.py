"""Stands in for slime and Miles: logs, saves and resumes as they do."""

import json
import os
import time
from pathlib import Path

import trainer_package

TRACKER = "latest_checkpointed_iteration.txt"


def parse_args():
    parser = trainer_package.model_parser()
    for flag in ("--load", "--ref-load", "--prompt-data"):
        parser.add_argument(flag, required=True, type=Path)
    for flag in ("num-rollout", "save-interval", "actor-num-nodes", "actor-num-gpus-per-node"):
        parser.add_argument(f"--{flag}", required=True, type=int)
    parser.add_argument("--eval-prompt-data", nargs=2, required=True)
    args, _ = parser.parse_known_args()
    trainer_package.validate(args)
    return args


def train(args):
    # Here, to keep the trial on each host short.
    import ray
    import torch
    import torch.distributed.checkpoint as dcp

    @ray.remote(num_gpus=1)
    class Actor:
        def check(self):
            """The actors of the real trainers import them, and read the inputs, on every node."""
            trainer_package.validate(args)
            assert (args.ref_load / TRACKER).read_text() == "release"
            assert os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"
            for file in (args.prompt_data, Path(args.eval_prompt_data[1])):
                row = json.loads(file.read_text().splitlines()[0])
                assert "\\boxed" in row["prompt"][-1]["content"] and "####" not in row["label"]

    ray.init()
    actors = [Actor.remote() for _ in range(args.actor_num_nodes * args.actor_num_gpus_per_node)]
    ray.get([actor.check.remote() for actor in actors])
    start = int((args.load / TRACKER).read_text()) + 1 if (args.load / TRACKER).exists() else 0
    if start:
        state = {"rollout": torch.tensor(-1)}
        dcp.load(state, checkpoint_id=args.load / f"iter_{start - 1:07}", no_dist=True)
        position = torch.load(args.load / f"rollout/global_dataset_state_dict_{start - 1}.pt")
        assert state["rollout"] == position == start - 1
    for rollout in range(start, args.num_rollout):
        print(f"rollout {rollout}: {{'rollout/raw_reward': {rollout / 10}, 'rollout/kl': nan}}")
        print(f"step {rollout}: {{'train/loss': 0.1, 'train/step': {rollout}}}")
        print(f"perf {rollout}: {{'perf/step_time': 0.2}}")
        time.sleep(0.2)
        if (rollout + 1) % args.save_interval == 0:
            (folder := args.save / f"iter_{rollout:07}").mkdir(parents=True)
            dcp.save({"rollout": torch.tensor(rollout)}, checkpoint_id=folder, no_dist=True)
            (args.save / TRACKER).write_text(str(rollout))
            # The trainer dies here once, with a tracker that points at an unfinished checkpoint.
            if rollout == 3 and start == 0 and Path("/opt/truth/crash").exists():
                os._exit(137)
            (args.save / "rollout").mkdir(exist_ok=True)
            torch.save(rollout, args.save / f"rollout/global_dataset_state_dict_{rollout}.pt")


if __name__ == "__main__":
    train(parse_args())
