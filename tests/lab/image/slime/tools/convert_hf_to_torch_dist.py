"""Stands in for the conversion of slime and Miles, and counts how often it runs."""

from pathlib import Path

import trainer_package

if __name__ == "__main__":
    options, _ = trainer_package.model_parser().parse_known_args()
    trainer_package.validate(options)
    (options.save / "latest_checkpointed_iteration.txt").write_text("release")
    with Path("/var/log/conversions").open("a") as count:
        count.write("once\n")
