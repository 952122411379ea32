"""A real Ray job with a worker on each node, which logs and saves as verl does and learns nothing.

Its state is the number of steps taken, so a wrong resume shows in the figure `weights`.
"""

import sys
import time
import zipfile
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

SETTINGS = {key: value.strip("'\"") for key, _, value in (a.partition("=") for a in sys.argv[1:])}
TOTAL, SAVE_EVERY = (int(SETTINGS[f"trainer.{k}"]) for k in ("total_training_steps", "save_freq"))


def is_set(fault, step):
    try:
        return Path("/opt/truth", fault).read_text().strip() == str(step)
    except FileNotFoundError:
        return False


def make_noise():
    """As many bytes as the file asks for, in lines of 200."""
    if (asked := Path("/opt/truth/noise")).exists():
        line = "(Worker pid=1) INFO a request has finished".ljust(199, ".") + "\n"
        for _ in range(int(asked.read_text()) // (100 * len(line))):
            sys.stdout.write(100 * line)


def save(path, weights):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights", str(weights))


def load(path):
    with zipfile.ZipFile(path) as archive:
        return int(archive.read("weights"))


@ray.remote(num_gpus=1)
class Worker:
    def __init__(self, rank, ranks):
        self.rank, self.weights = rank, 0
        self.shard = f"actor/model_world_size_{ranks}_rank_{rank}.pt"

    def train(self):
        time.sleep(0.3)
        self.weights += 1
        return self.weights

    def save(self, folder):
        save(shard := folder / self.shard, self.weights)
        if self.rank == 1 and is_set("slow-save", self.weights):
            shard.write_bytes(shard.read_bytes()[:30])
            print("half-way through a save", flush=True)
            time.sleep(600)

    def load(self, folder):
        self.weights = load(folder / self.shard)


def main():
    ray.init()
    nodes = sorted((n for n in ray.nodes() if n["Alive"]), key=lambda n: n["NodeManagerAddress"])
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    workers = [
        Worker.options(
            scheduling_strategy=place,
            runtime_env={"env_vars": {"RANK": str(rank), "WORLD_SIZE": str(len(nodes))}},
        ).remote(rank, len(nodes))
        for rank, place in enumerate(places)
    ]
    print(f"Total training steps: {TOTAL}")
    start = 0
    if "trainer.resume_from_path" in SETTINGS and not is_set("forgets", "all"):
        folder = Path(SETTINGS["trainer.resume_from_path"])
        print(f"Resuming from {folder}")
        ray.get([worker.load.remote(folder) for worker in workers])
        start = load(folder / "data.pt")
    for step in range(start + 1, TOTAL + 1):
        began = time.monotonic()
        while is_set("pause", step):
            time.sleep(0.1)
            ray.get([worker.__ray_ready__.remote() for worker in workers])
        if is_set("out-of-memory", step):
            raise MemoryError("HIP out of memory. Tried to allocate 2.00 GiB")
        if is_set("crash", step):
            raise KeyError("the same crash each time")
        make_noise()
        figures = {"weights": min(ray.get([worker.train.remote() for worker in workers]))}
        if step % SAVE_EVERY == 0:
            folder = Path(SETTINGS["trainer.default_local_dir"], f"global_step_{step}")
            ray.get([worker.save.remote(folder) for worker in workers])
            save(folder / "data.pt", step)
            figures["timing_s/save_checkpoint"] = 0.01
        figures["critic/score/mean"] = step / TOTAL
        figures["perf/time_per_step"] = round(time.monotonic() - began, 3)
        figures["perf/throughput"] = 1500
        print(f"step:{step} - " + " - ".join(f"{name}:{value}" for name, value in figures.items()))


main()
