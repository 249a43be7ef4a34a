"""The packages to install. All else is in setup.cfg, whose `find:` cannot add a mapped folder."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["rscount", "rscount.*"]), "rscount.models"],
    package_dir={"rscount": "rscount", "rscount.models": "models"},
)
