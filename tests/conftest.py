import gc
import signal
import sys

# Every child process and test worker loads the same modules, so they are compiled once whatever the environment says.
sys.dont_write_bytecode = False
# A worker holds every library at once, and by default would search all of them for garbage again and again.
gc.set_threshold(50_000, 20, 100)
# A shell starts background jobs with Ctrl-C ignored. Child processes would inherit that, and tests interrupt some.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.fixtures.kube", "tests.fixtures.registry", "tests.fixtures.workers"]
