"""Stands in for VeOmni under the real torchrun: draws its progress bar, and saves as it does."""

import argparse
import os
import time
from pathlib import Path

import pyarrow.parquet
import torch
import torch.distributed.checkpoint as dcp
from tqdm import trange

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--data.train_path", dest="data", required=True)
parser.add_argument("--train.checkpoint.output_dir", dest="folder", required=True, type=Path)
parser.add_argument("--train.global_batch_size", dest="batch", required=True, type=int)
args, _ = parser.parse_known_args()
rank = int(os.environ["RANK"])
assert args.batch % int(os.environ["WORLD_SIZE"]) == 0
assert pyarrow.parquet.read_table(args.data).column_names == ["messages"]
assert os.environ["FLA_TILELANG"] == "0"
torch.distributed.init_process_group("gloo")
for epoch in (1, 2):
    bar = trange(3, desc=f"Epoch {epoch}/2")
    for step in range(3):
        time.sleep(0.2)
        bar.set_postfix_str(f"total_loss: {3 - step / 10:.2f}, lr: 0.00", refresh=False)
        bar.update()
    bar.close()
    folder = args.folder / f"checkpoints/global_step_{3 * epoch}"
    (folder / "extra_state").mkdir(parents=True, exist_ok=True)
    torch.save({"epoch": epoch}, folder / f"extra_state/extra_state_rank_{rank}.pt")
    dcp.save({f"shard_{rank}": torch.full([64], epoch)}, checkpoint_id=folder)
torch.distributed.destroy_process_group()
