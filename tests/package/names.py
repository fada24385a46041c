#!/usr/bin/env python3
"""Prints the names that users write in hints, settings and commands, and the keys that `tutti info` gives them.

usage: names.py TUTTI
"""

import json
import re
import subprocess
import sys


def output_of(*arguments):
    return subprocess.run([sys.argv[1], *arguments], check=True, capture_output=True, text=True).stdout


def names():
    info = json.loads(output_of("info", "--json"))
    yield from (f"key {key}" for key in info)
    yield from (f"setting {setting['name']}" for setting in info["settings"])
    for module in info["modules"]:
        yield from (f"key modules.{key}" for key in module)
        for variant in module["variants"]:
            yield from (f"key modules.variants.{key}" for key in variant)
            yield f"variant {module['name']}/{variant['name']} {variant['collective']}"
    for command in re.findall(r"^  ([a-z-]+) ", output_of("--help").partition("Subcommands:")[2], re.MULTILINE):
        yield f"command {command}"
        for flags in re.findall(r"^  (-\S+)", output_of(command, "--help"), re.MULTILINE):
            yield from (f"flag {command} {flag}" for flag in flags.split(","))


print("\n".join(sorted(set(names()))))
