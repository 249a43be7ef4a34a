from rscount.cli import run

run()
