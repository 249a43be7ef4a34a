"""From about a hundred clicks to a count: the default, the student alone, and an earlier release.

Each draw shuffles a set's tiles. The first that hold a hundred objects are labelled with points.
Half of the rest lie unlabelled beside them, and the other half are the test.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
from common import RSCOUNT, measure, print_table

import rscount
from rscount.datasets.loading import DataOptions, load_dataset

SETS = {
    "kherson": ("satellite-buildings/kherson", 0.3, ()),
    "mekele": ("satellite-buildings/mekele", 0.3, ()),
    "oil-palms": ("oil-palms", 0.12, ()),
    "aerial-cars": ("aerial-cars", None, ("vehicle=car,bus,minibus,truck",)),
}
CLICKS = 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder that holds the sets")
parser.add_argument("--work", type=Path, default=Path(__file__).with_name("work"))
parser.add_argument(
    "--release", type=Path, required=True, help="a checkout of the release to compare with"
)
parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--ways", nargs="+", default=["default", "alone", "release"])
args = parser.parse_args()


def lay_out(name: str, draw: int, folder: Path) -> None:
    """Write `given`, with a CSV of points for each labelled tile, and `test`, with boxes."""
    source, _, classes = SETS[name]
    images = load_dataset(args.data / source, DataOptions(classes=classes)).split("all")
    images.sort(key=lambda image: image.scene.source)
    images = [images[index] for index in np.random.default_rng(draw).permutation(len(images))]
    labelled = 1 + int(np.searchsorted(np.cumsum([i.objects.total for i in images]), CLICKS))
    given, test = folder / "given", folder / "test"
    for each in (given, test):
        each.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        is_test = number >= labelled and (number - labelled) % 2 == 1
        copy = Path(
            shutil.copyfile(
                image.scene.source, (test if is_test else given) / Path(image.scene.source).name
            )
        )
        if number < labelled:
            rows = ["col,row", *(f"{x:.2f},{y:.2f}" for x, y in image.objects.xy)]
        elif is_test:
            boxes = (outline.bounds for outline in image.objects.outlines)
            rows = ["xmin,ymin,xmax,ymax", *(",".join(f"{e:.2f}" for e in box) for box in boxes)]
        else:
            continue
        copy.with_suffix(".csv").write_text("\n".join(rows))


def train_and_score(folder: Path, way: str, gsd: float | None, *options: object) -> dict:
    """A finished run is kept, so that the benchmark can be stopped and go on."""
    record, model = folder / f"{way}.json", folder / f"{way}.rscount"
    if not record.exists():
        size = ("--gsd", gsd) if gsd else ()
        command = *RSCOUNT, "train", "--data", folder / "given", *size, *options
        if way == "release":  # From its folder, `python -m` finds that copy first.
            command = "env", "-C", args.release, *command
        run = measure(*command, "-o", model, "--overwrite", "-q", timeout=1800)
        result = rscount.evaluate(
            folder / "test", model=model, gsd=gsd, split="all", match="inside", labelled="all"
        )
        trained = rscount.info(model)["training"]["seconds"]
        facts = {"f1": result.f1, "bias": result.bias, "seconds": run.seconds, "trained": trained}
        record.write_text(json.dumps(facts))
    return json.loads(record.read_text())


results: dict[str, dict[str, list[dict]]] = {}
for draw in args.draws:
    for name in args.sets:
        folder, gsd = args.work.resolve() / "few-labels" / f"{name}-{draw}", SETS[name][1]
        lay_out(name, draw, folder)
        runs = {}
        for way in args.ways:
            recipe = folder / f"{way}.toml"
            recipe.write_text("")
            if way == "alone":
                recipe.write_text(f'mode = "student-only"\ntime = "{runs["default"]["trained"]}s"')
            runs[way] = train_and_score(folder, way, gsd, "--config", recipe)
        for way, run in runs.items():
            print(f"{name}, draw {draw}, {way}: {run}", flush=True)
            results.setdefault(name, {}).setdefault(way, []).append(run)

ways = list(results[args.sets[0]])
results["All"] = {way: [run for own in results.values() for run in own[way]] for way in ways}


def summary(runs: list[dict]) -> str:
    f1, error = np.mean([(run["f1"], abs(run["bias"])) for run in runs], 0)
    return f"{f1:.3f}, {error:.0%}"


print_table(
    ("Set", *(f"{way}: F1, count error" for way in ways), "Longest run"),
    (
        (name, *map(summary, own.values()), f"{max(r['seconds'] for r in own[ways[0]]):.0f} s")
        for name, own in results.items()
    ),
)
