"""Train in forked children and kill each at a random moment. Arguments: DATA RUN EPOCHS KILLS."""

import itertools
import os
import random
import signal
import sys
import traceback
import warnings

import matplotlib.figure  # noqa: F401  (imported once here, so that each child starts at once)
import nibabel  # noqa: F401
import torch
import torch._dynamo
from torch.optim.optimizer import register_optimizer_step_post_hook

from lamina.training import loop, train
from tests.training.settings import SMALL


def die_after(steps, seconds):
    """Counting steps first leaves work for the later kills, however fast the machine is."""
    taken = itertools.count()

    def count(*_):
        if next(taken) == steps:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # of this process's CPU time

    register_optimizer_step_post_hook(count)
    count()


def main(data, run, epochs, kills):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # A checkpoint after every step, so that many kills land inside a write.
    loop._FIRST_CHECKPOINT_SECONDS, loop._CHECKPOINT_SHARE = 0, 1e9
    draw, killed = random.Random(0), 0
    while True:
        # Every fourth child dies while it prepares or resumes.
        moment = (draw.randint(20, 40), draw.uniform(0.001, 0.03)) if killed % 4 else (0, 0.05)
        child = os.fork()
        if not child:
            try:
                if killed < kills:
                    die_after(*moment)
                train(data, run, epochs=epochs, config=SMALL, resume=True, device="cpu")
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        if not os.WIFSIGNALED(status):
            sys.stdout.write(str(killed))
            sys.exit(os.WEXITSTATUS(status))
        killed += 1


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
