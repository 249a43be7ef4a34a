"""The paper's Table II on urban-trees, at equal steps on a shortened schedule.

Finished rows are kept in --work, and a stopped one resumes.
"""

from pathlib import Path

from common import arguments, print_table

import rscount
from rscount.support.machine import keep_freed_memory

keep_freed_memory()  # As `rscount train` does.

ROWS = {
    "no-distillation": "Neither",
    "feature-only": "Features",
    "relation-only": "Relations",
    "onkl-net": "Both",
    "relation-scaled": "Both, scaled softmax",
}
SHORTENED = {
    # Small batches give more steps, and so few steps need a higher rate that then falls.
    "batch": 4,
    "crops_per_image": 1,
    "learning_rate": 5e-4,
    "decay": True,
    "validations": 1,
    # Scores are not yet calibrated to 0.5, so the table gives both thresholds.
    "threshold": "balanced",
}

parser = arguments(__doc__)
parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS)[:4])
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--backbone", choices=("vgg16_bn", "vgg16"), default="vgg16_bn")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)


def row(name: str) -> list[str]:
    model = args.work / f"{name}-{args.backbone}-{args.steps}-{args.seed}.rscount"
    if not model.exists():
        recipe = Path(__file__).parents[1] / "examples" / "paper" / f"{name}.toml"
        settings = {"backbone": args.backbone, "steps": args.steps, "seed": args.seed, **SHORTENED}
        rscount.train(args.data, model, config=recipe, bands=(1, 2, 3), resume=True, **settings)
    cells = [ROWS[name]]
    for threshold in (None, 0.5):
        scores = rscount.evaluate(
            args.data, model=model, radius="6m", threshold=threshold, use_float=True
        )
        cells += (f"{scores.mae:.2f}", f"{scores.rmse:.2f}", f"{scores.f1:.3f}")
    return cells


print_table(
    ("Distillation", "MAE", "RMSE", "F", "MAE at 0.5", "RMSE at 0.5", "F at 0.5"),
    map(row, args.rows),
)
