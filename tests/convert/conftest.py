from tests.sync.conftest import cli as cli
from tests.sync.conftest import offline as offline
from tests.sync.conftest import sqlite_api as sqlite_api
