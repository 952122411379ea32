"""Without a function of the user's, verl picks one of its own by each row's `data_source`."""

from __future__ import annotations

import re
import sys
from typing import Iterable

# As in verl's `default_compute_score`. Another release or a fork may know more.
_SCORED = re.compile(
    r"openai/gsm8k|lighteval/MATH|DigitalLearningGmbH/MATH-lighteval|HuggingFaceH4/MATH-500"
    r"|math(_dapo(_reasoning)?)?|aime.*|codecontests|apps|codeforces|taco|hiyouga/geometry3k"
    r"|numina_(aops_forum|synthetic_math|amc_aime|synthetic_amc|cn_k12|olympiads)"
    r"|searchR1_(nq|triviaqa|popqa|hotpotqa|2wikimultihopqa|musique|bamboogle)"
)
# These pass the row on to that function.
PLAIN_MANAGERS = ("naive", "dapo")
FIX = (
    "give your own with reward.custom_reward_function.path, or write a data_source that verl "
    "scores, such as openai/gsm8k, lighteval/MATH or math_dapo"
)
UNSCORED_MARK = "unscored: "


def unknown(names: Iterable[object]) -> list[str]:
    return [name for name in dict.fromkeys(map(str, names)) if not _SCORED.fullmatch(name)]


def _ask_verl(names: Iterable[str]) -> None:
    from verl.utils.reward_score import default_compute_score

    for name in names:
        try:
            default_compute_score(name, "", "")
        except NotImplementedError:
            print(UNSCORED_MARK + name)
        except Exception:  # it has a function, which wants a real row
            continue


if __name__ == "__main__":
    _ask_verl(sys.argv[1:])
