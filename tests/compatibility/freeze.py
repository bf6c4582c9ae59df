"""`python -m tests.compatibility.freeze` writes this release's samples, which the tests of later ones read.

Once a release is out, its files are never written again: raise the version first.
"""

import gzip
import json
import tempfile
from pathlib import Path

from registry.web.write_spec import render_spec
from testbed.kube import Etcd
from testbed.postgres import Postgres
from tests.compatibility import dumps, interface
from tests.compatibility.dumps import DUMPS, RELEASE

_HERE = Path(__file__).parent


def _write(path, document):
    path.write_bytes(gzip.compress(json.dumps(document).encode(), mtime=0))
    print(path.relative_to(_HERE))


def main():
    _write(_HERE / f"openapi-{RELEASE}.json.gz", json.loads(render_spec()))
    _write(_HERE / f"interface-{RELEASE}.json.gz", interface.describe())
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres, Etcd(Path(scratch)) as etcd:
        kube = etcd.start_cluster()
        _write(_HERE / f"applied-work-{RELEASE}.json.gz", dumps.applied_work(kube))
        for database, url in (("sqlite", None), ("postgresql", postgres.create_database())):
            _write(DUMPS / f"{RELEASE}-{database}.json.gz", dumps.capture(Path(scratch, database), url, kube))


if __name__ == "__main__":
    main()
