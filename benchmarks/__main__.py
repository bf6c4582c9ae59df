"""`python -m benchmarks [NAME...] [--scale 0.1]` runs each module here that has `run(scale)`, and prints tables."""

import argparse
import importlib
import pkgutil
import time

import benchmarks
from benchmarks import baseline
from benchmarks.figures import table


def main() -> None:
    names = (module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__")
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    runnable = {
        name: module
        for name, module in modules.items()
        if getattr(module.__dict__.get("run"), "__module__", "") == module.__name__
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(runnable)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes that the targets are set for")
    parser.add_argument("--against", metavar="COMMIT", help="also run each benchmark as of this commit, and compare")
    parser.add_argument("--postgres", action="store_true", help="`queries` also runs there, with one worker and two")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - runnable.keys():
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    for name in arguments.names or runnable:
        earlier = baseline.measure(arguments.against, name, arguments.scale) if arguments.against else None
        started = time.monotonic()
        options = {"postgres": arguments.postgres} if name == "queries" else {}
        figures = runnable[name].run(arguments.scale, **options)
        print(f"\n{name} (scale {arguments.scale:g}, {time.monotonic() - started:.0f} s)\n")
        print(table(figures, earlier), flush=True)


main()
