"""The default recipe against the student trained alone, for the same time, over three seeds."""

from statistics import fmean

from common import arguments, print_table

import rscount
from rscount.support.machine import keep_freed_memory

keep_freed_memory()  # As `rscount train` does.

parser = arguments(__doc__)
parser.add_argument("--gsd", type=float, help="for imagery with no georeference")
parser.add_argument("--time", default="1m")
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)


def row(mode: str) -> list[str]:
    scores, steps = [], []
    for seed in range(3):
        model = args.work / f"{args.data.name}-{mode}-{args.time}-{seed}.rscount"
        if not model.exists():
            rscount.train(args.data, model, gsd=args.gsd, mode=mode, time=args.time, seed=seed)
        scores.append(rscount.evaluate(args.data, model=model, gsd=args.gsd, radius="6m").f1)
        steps.append(rscount.info(model)["training"]["steps"])
    each = ", ".join(f"{score:.3f}" for score in scores)
    return [mode, f"{fmean(steps):,.0f}", each, f"{fmean(scores):.4f}"]


print_table(("Mode", "Steps", "Test F at 6 m", "Mean"), map(row, ("online", "student-only")))
