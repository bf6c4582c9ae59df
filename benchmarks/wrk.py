"""Load from wrk: a fixed list of different requests, sent round and round for a bounded time."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from testbed.processes import run
from testbed.tools import binary

CONNECTIONS = 16

_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local method, path, token, content_type, body = line:match("([^\\t]*)\\t([^\\t]*)\\t([^\\t]*)\\t([^\\t]*)\\t(.*)")
    local headers = {["Authorization"] = "Bearer " .. token, ["Content-Type"] = content_type, Host = "127.0.0.1"}
    requests[#requests + 1] = wrk.format(method, path, headers, body ~= "" and body or nil)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    token: str
    body: str = ""
    content_type: str = "application/json"


def requests_per_second(url: str, calls: Iterable[Call], seconds: int, scratch: Path) -> float:
    """Raises if any reply was not a success, since refusals are cheap and would flatter the rate."""
    script, listing = scratch / "wrk.lua", scratch / "wrk.tsv"
    script.write_text(_SCRIPT)
    listing.write_text("".join(f"{c.method}\t{c.path}\t{c.token}\t{c.content_type}\t{c.body}\n" for c in calls))
    options = ("--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}s", "--timeout=10s")
    output = run(binary("wrk"), *options, f"--script={script}", url, "--", listing).stdout
    rate = re.search(r"Requests/sec:\s+([\d.]+)", output)
    if rate is None or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(f"wrk saw failures:\n{output}")
    return float(rate[1])
