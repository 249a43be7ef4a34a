"""A Southern California model on the northern cities, and fine-tuned on 500 points from one."""

import shutil
from pathlib import Path

from common import arguments, print_table

import rscount
from rscount.support.machine import keep_freed_memory

keep_freed_memory()  # As `rscount train` does.

POINTS = 500

parser = arguments(__doc__ + " --data is the whole-state data set.")
parser.add_argument("--model", required=True, help="trained on urban-trees")
parser.add_argument("--city", default="eureka", help="to fine-tune on")
parser.add_argument("--time", default="2m")
args = parser.parse_args()


def crops_of(city: str, *splits: str) -> list[str]:
    listed = (crop for split in splits for crop in (args.data / f"{split}.txt").read_text().split())
    return [crop for crop in listed if crop.startswith(f"{city}_2020")]


def subset(name: str, **splits: list[str]) -> Path:
    folder = args.work / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for split, crops in splits.items():
        (folder / f"{split}.txt").write_text("\n".join(crops))
        for crop in crops:
            for file in (
                *args.data.glob(f"images/{crop}.tif"),
                *args.data.glob(f"json/{crop}.json"),
            ):
                shutil.copy(file, folder)
    return folder


def row(name: str, data: Path, model: Path | str) -> tuple[str, ...]:
    scores = rscount.evaluate(data, model=model, radius="6m")
    return name, f"{scores.images}", f"{scores.true:,}", f"{scores.f1:.3f}", f"{scores.bias:+.1%}"


def trees_in(crop: str) -> int:
    labels = args.data / "csv" / f"{crop}.csv"
    return len(labels.read_text().split()) - 1 if labels.exists() else 0


header = ("Crops", "Trees", "F at 6 m", "Count")
cities = {c: crops_of(c, "train", "val", "test") for c in ("chico", "eureka", "bishop")}
print_table(
    ("City, 2020", *header),
    (row(city, subset(city, test=crops), args.model) for city, crops in cities.items()),
)

labelled: list[str] = []
for crop in crops_of(args.city, "train"):
    if sum(map(trees_in, [*labelled, crop])) <= 1.1 * POINTS:
        labelled.append(crop)
rest = [crop for crop in cities[args.city] if crop not in labelled]
data = subset("few", train=labelled, test=rest)
print(f"{sum(map(trees_in, labelled))} points in {len(labelled)} crops, validation included.\n")
starts = {"fine-tuned": args.model, "trained afresh": None}
models = {"Southern California": args.model} | {
    name: rscount.train(data, data / f"{name}.rscount", start=start, time=args.time).path
    for name, start in starts.items()
}
print_table(
    (f"Model, on the rest of {args.city}", *header), (row(n, data, m) for n, m in models.items())
)
