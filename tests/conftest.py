import importlib
import os
import shutil

import pytest
from hypothesis import settings

from lit_rl.cli.startup import quick_imports

os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
}
with quick_imports():  # as in the command, or each search of the heap would walk all of torch
    import torch

    importlib.import_module("lit_rl.cli.fit")
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    if item.get_closest_marker("compiles") and not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
