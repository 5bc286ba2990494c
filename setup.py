"""Lists the packages. pyproject.toml cannot both find them and map two folders to other names."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["gaingym*"], exclude=["gaingym_*"]),
        "gaingym_assets",
        "gaingym_baselines",
    ]
)
