"""Describes the public surface of the Tidemill that is imported.

To record a release, run this file in a checkout of it: python surface.py docs > surface.json
"""

import importlib
import inspect
import json
import re
import sys
import urllib.request
from pathlib import Path

import click

import tidemill
from tidemill.cli import main
from tidemill.config.schema import FORMS

MODULES = ["tidemill", "tidemill.config", "tidemill.geo"]
INTEGRATIONS = ["tidemill.integrations.dask", "tidemill.integrations.parsl"]
PROTOCOLS = {"__await__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__fspath__"}
ROUTES = ["/", "/status", "/health", "/api/status", "/metrics"]


def parameters(value):
    """Each one's name, its place if it can be given by position, and its default if plain."""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return []
    facts = []
    for place, each in enumerate(signature.parameters.values()):
        if each.name.startswith("_") or each.name == "self":
            continue
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue  # Real keywords may take their place.
        if each.kind is not each.KEYWORD_ONLY:
            name = "" if each.kind is each.POSITIONAL_ONLY else f" {each.name}"
            facts.append(f"takes{name} at {place}")
        if each.kind is not each.POSITIONAL_ONLY:
            facts.append(f"takes {each.name}=")
        if each.default is not each.empty:
            is_plain = isinstance(each.default, (bool, int, float, str))
            facts.append(f"does without {each.name}")
            facts += [f"has {each.name}={each.default!r}"] * is_plain
    return facts


def names(modules, is_documented=lambda name: True):
    surface = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            surface[path] = parameters(value) if callable(value) else []
            if not isinstance(value, type):
                continue
            surface[path] += [
                f"is a {base.__name__}"
                for base in value.__mro__[1:-1]
                if base.__module__ == "builtins" or base.__name__ in tidemill.__all__
            ]
            for member in dir(value):
                if member in PROTOCOLS or (member[0] != "_" and is_documented(member)):
                    found = inspect.getattr_static(value, member, None)
                    surface[f"{path}.{member}"] = (
                        parameters(found) if inspect.isfunction(found) else []
                    )
    return surface


def commands(command=main, path="tidemill"):
    surface = {path: []}
    for each in command.params:
        if isinstance(each, click.Option):
            value = "" if each.is_flag else " VALUE"
            surface[path] += [flag + value for flag in (*each.opts, *each.secondary_opts)]
        else:
            surface[path].append(each.name.upper())
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            surface |= commands(command.get_command(context, name), f"{path} {name}")
    return surface


def settings():
    return {"settings": list(FORMS)}


def keys_of(document, prefix=""):
    for key, value in document.items():
        yield prefix + key
        if isinstance(value, dict) and key != "workers":
            yield from keys_of(value, f"{prefix}{key}.")


def served():
    """What a running cluster answers."""
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with tidemill.Client(n_workers=1, processes=False, dashboard_address=":0") as client:
        site, token = client.dashboard_link.split("/status")
        bodies = {}
        for route in ROUTES:
            with fetch(site + route + token) as answer:
                bodies[route] = answer.read().decode()
        info = client.scheduler_info()
        return {
            "routes": list(bodies),
            "/api/status": list(keys_of(json.loads(bodies["/api/status"]))),
            "/metrics": re.findall(r"^# TYPE (.*)", bodies["/metrics"], re.MULTILINE),
            "scheduler_info": list(keys_of(info)),
            "scheduler_info of a worker": list(*info["workers"].values()),
        }


if __name__ == "__main__":
    manual = " ".join(page.read_text() for page in Path(sys.argv[1]).rglob("*.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+[^`]+`+", manual))))
    parts = {
        "names": names(MODULES, words.__contains__),
        "integrations": names(INTEGRATIONS, words.__contains__),
        "commands": commands(),
        "settings": settings(),
        "served": served(),
    }
    sections = (
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in found.items())
        + "\n }"
        for part, found in parts.items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
