import sys

from support.commands import finish, small, start

AFTER_A_RUN = """
import gc
from lit_rl.cli.main import main

main()
assert gc.isenabled() and gc.get_freeze_count() > 100_000
"""


def test_a_command_spares_its_imports_from_garbage_collection_but_not_its_run():
    code, output = finish(start([sys.executable, "-c", AFTER_A_RUN, *small("ppo/cartpole", total_steps=20)]))
    assert code == 0, output
