"""`make lab`: run a lab until Ctrl-C."""

import argparse
import signal
import sys
from contextlib import suppress

from testbed.lab import images
from testbed.lab.lab import running_lab, write_enter_script
from testbed.lab.namespaces import why_unavailable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=2)
    parser.add_argument("--prepare", action="store_true", help="only fetch the programs and build the images")
    options = parser.parse_args()
    if reason := why_unavailable():
        print(reason, file=sys.stderr)
        sys.exit(0 if options.prepare else 1)
    if options.prepare:
        print(images.busybox(), images.coredns(), f"{images.PRODUCT}:{images.build_product()}", sep="\n")
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_lab(options.clusters) as lab:
        enter = write_enter_script(lab)
        print("The lab is up until Ctrl-C. In another terminal:")
        print(f"  {enter} cluster-registry clusters list")
        print(f"  {enter} kubectl --context cluster-1 get pods -A")
        print(f"  CLUSTER_REGISTRY_LAB={lab.directory} .venv/bin/pytest tests/lab", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
