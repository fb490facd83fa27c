"""Any vendor's command line."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"command": Traits(only_converts=lambda command: "{outputs}" not in command)}
