"""What `make demo` learns with each of five seeds, and how long it takes once installed."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.frameworks.common.step_lines import read_step

MAX_SECONDS = 180
MAX_FIRST_SCORE, MIN_LAST_SCORE = 0.45, 0.8
HEADING = "| Seed | Reward | Validation | Seconds | |\n|---|---|---|---|---|"


def run_demo(seed: int) -> tuple[list[float], list[float], float]:
    """The rewards, the validation scores and the seconds, with no model or data cached."""
    submit = [Path(sys.executable).with_name("clusterctl"), "submit", "ppo-gsm8k", "--local"]
    with tempfile.TemporaryDirectory() as home:
        began = time.monotonic()
        done = subprocess.run(
            [*submit, "--name=demo", f"data.seed={seed}"],
            env={**os.environ, "CLUSTERCTL_HOME": home},
            capture_output=True,
            text=True,
        )
        seconds = time.monotonic() - began
        if done.returncode:
            raise SystemExit(f"seed {seed} failed:\n{done.stderr}{done.stdout}")
        log = Path(home, "runs/demo/train.log").read_text()
    steps = [step for line in log.splitlines() if (step := read_step(line))]
    rewards = [step.reward for step in steps if step.reward is not None]
    validations = [step.validation for step in steps if step.validation is not None]
    return rewards, validations, seconds


def main(seeds: list[int]) -> None:
    print(HEADING)
    all_met = True
    for seed in seeds:
        *curves, seconds = run_demo(seed)
        learned = all(each[0] < MAX_FIRST_SCORE and each[-1] > MIN_LAST_SCORE for each in curves)
        met = learned and seconds <= MAX_SECONDS
        all_met &= met
        rises = [f"{each[0]:.2f} to {each[-1]:.2f}" for each in curves]
        cells = [str(seed), *rises, f"{seconds:.0f}", "met" if met else "missed"]
        print("| " + " | ".join(cells) + " |", flush=True)
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 1, 2, 3, 4])
    main(parser.parse_args().seeds)
