import ctypes.util
import json
import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    pytest.importorskip("mujoco")
    if not ctypes.util.find_library("EGL_mesa"):
        pytest.skip("needs Mesa's EGL")
    printed = subprocess.run(
        [sys.executable, "-c", "from support.pixels import main; main()"],
        cwd=tmp_path_factory.mktemp("pixels"),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "LP_NUM_THREADS": "2"},
        stdout=subprocess.PIPE,
        timeout=300,
        check=True,
    )
    return json.loads(printed.stdout.splitlines()[-1])


def test_a_worker_can_draw_after_the_device_was_chosen(found):
    assert found["contrast"] > 10


def test_an_env_sees_the_same_pixels_while_others_open_and_close(found):
    assert found["differences"] == [0, 0, 0]


def test_a_worker_that_could_only_hang_says_why(found):
    assert "already drawn with OpenGL" in found["worker"]


def test_it_says_why_too_if_another_library_has_drawn_and_only_the_worker_imports_mujoco(found):
    assert not found["imported"]
    assert "already drawn with OpenGL" in found["worker that imports"]


def test_a_program_that_has_drawn_can_record(found):
    assert found["video"] > 10
    assert found["other factory"] > 10
    assert "lit-rl evaluate" in found["factory"]
