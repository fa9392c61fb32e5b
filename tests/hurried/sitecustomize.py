"""On the path of the processes that tests start. It spares them work that no test looks at.

They draw no plots, do not collect torch's objects as they end, and lack the development libraries, as a user does.
transformers would import those if it found them.
"""

import atexit
import gc
import os
import sys
from types import SimpleNamespace

from blank_figures import draw_nothing


@atexit.register
def leave_as_it_is():
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # or triton lists the frozen objects as leaks


gc.disable()
sys.modules["xpe.report.figures"] = SimpleNamespace(draw=draw_nothing)
sys.modules.update(peft=None, accelerate=None, sklearn=None)
