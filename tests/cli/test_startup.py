import sys
import textwrap

from support.commands import finish, small, start

AFTER_A_RUN = """
    import gc
    import sys

    from lit_rl.cli.main import main

    main()
    assert gc.isenabled()
    assert "envpool" in sys.modules
    unused = {"jax", "matplotlib", "scipy.signal", "scipy.stats", "wandb"} & sys.modules.keys()
    assert not unused, unused

    import envpool
    import scipy.signal
    import torch
    from torchmetrics import MeanMetric

    assert scipy.signal.windows.boxcar(2).tolist() == [1, 1]
    figure, axes = MeanMetric().plot(torch.tensor(3.0))
    assert axes.lines[0].get_ydata().tolist() == [3]
    snake = envpool.make_gymnasium("Snake-v1", render_mode="rgb_array")
    snake.reset()
    assert snake.render().std() > 0
"""


def test_a_run_skips_the_libraries_that_it_does_not_use_and_they_still_work():
    arguments = small("ppo/cartpole", total_steps=20, data__env_id="CartPole-v1", data__env_kwargs=None)
    code, output = finish(start([sys.executable, "-c", textwrap.dedent(AFTER_A_RUN), *arguments]))
    assert code == 0, output
